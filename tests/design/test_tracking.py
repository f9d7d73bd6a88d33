"""The features of `tracking`, against their formulas and against what only an integral can do."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot
from surefoot._cli.main import main
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._design.tracking import with_tracking
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._workflows.training.request import make_plan
from surefoot.errors import SettingError

from support.build import SMALL, quick_train, without_timings
from support.envs import Cue, Sampler, box


class Loaded:
    """A lag near 300 K, under a load that is not observed."""

    observation_space = box(shape=(2,))
    action_space = box(-1, 1)
    max_episode_steps = 60

    def reset(self, key):
        level, goal, load = jax.random.uniform(key, (3,), minval=-4, maxval=4)
        return 300 + jnp.array([level, goal]), (level, goal, load)

    def step(self, key, state, action):
        level, goal, load = state
        level += 0.3 * (10 * action[0] + load - level)
        return 300 + jnp.array([level, goal]), (level, goal, load), -((level - goal) ** 2), False, False, {}


def test_the_features_hold_the_error_its_fine_scale_and_its_bounded_integral():
    observations = ObservationLayout(spaces.Dict(goal=box(), levels=box(shape=(3,))))
    wrapper = with_tracking(None, [("levels[-2]", "goal", 4.0)], observations, ActionLayout(spaces.Discrete(2)))
    rng = np.random.default_rng(0)
    memory = wrapper.initial_memory()
    integral = 0.0
    step = jax.jit(lambda memory, obs: (wrapper.features(memory, obs), *wrapper.command(memory, obs, jnp.array(1))))
    for _ in range(60):
        obs = {"goal": rng.normal(2, 1, 1).astype("f4"), "levels": rng.normal(0, 1, 3).astype("f4")}
        features, action, memory = step(memory, obs)
        error = (obs["goal"][0] - obs["levels"][1]) / 4
        assert action == 1 and np.array_equal(features[:4], [*obs["goal"], *obs["levels"]])
        assert np.asarray(features[8:11]) == pytest.approx([integral, error, np.tanh(5 * error)], abs=1e-5)
        assert features[-1] == pytest.approx(np.arcsinh(error / 0.003), abs=1e-3)
        integral = np.clip(integral + 0.05 * error, -1, 1)
    assert integral == 1
    # The observation, the set point, the output, and the error on its three scales need no memory.
    assert np.flatnonzero(~wrapper.remembered()).tolist() == [0, 1, 2, 3, 4, 5, 9, 10, len(features) - 1]


def test_it_learns_to_cancel_a_load_and_is_saved_and_resumed(tmp_path):
    settings = {"tracking": [(0, 1)], "steps": 200 * 16 * 60, "hidden": [8]}
    surefoot.train("trpo-diff", Loaded(), out=tmp_path, callback=lambda report: report["step"] > 9600, **settings)
    run = surefoot.resume(tmp_path, env=Loaded())
    [(_, _, span)] = run.settings["tracking"]
    assert 7 < span <= 8
    policy = surefoot.load(tmp_path)
    for load in (-3, 3):
        level = 0.0
        memory = None
        for _ in range(60):
            [command], memory = policy.act([300 + level, 301], memory)
            level += 0.3 * (10 * command + load - level)
        assert level == pytest.approx(1, abs=0.1)  # a stable gain with no memory leaves over 0.4


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("recipe", ["trpo", "ppo-replay", "trpo-q", "cem", "trpo-model"])
def test_every_kind_of_learner_takes_it(recipe):
    own = {"cem": {"population": 2}, "trpo-model": {"model_updates": 2}}.get(recipe, {})
    policy = quick_train(recipe, Loaded(), tracking=[(0, 1, 8)], **own).policy
    assert policy._model.spec.observations.space.shape == (18,) and policy.act([300, 301])[1] is not None


@pytest.mark.long
def test_masks_still_hold_and_a_run_resumes_exactly(tmp_path):
    def paired():
        return gym.wrappers.TransformObservation(Cue(masked=True), lambda x: np.r_[x, 0.5], box(-1, 1, (2,)))

    settings = {"tracking": [(0, 1)], "restore_episodes": True, "updates": 3}
    whole = quick_train("retrace-q", paired, **settings)  # an illegal action would raise
    quick_train("retrace-q", paired, out=tmp_path, callback=lambda report: True, **settings)
    assert without_timings(surefoot.resume(tmp_path, env=paired).metrics) == without_timings(whole.metrics)
    assert whole.policy.distribution([1, 0.5], mask=[1, 1, 0]).log_prob(2) < -20


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_it_goes_with_a_base_an_export_init_and_the_flag(tmp_path):
    def base(obs):
        return 0.1 * (obs[1:] - obs[:1])

    policy = quick_train("a2c", Loaded(), tracking=[(0, 1)], base=base, out=tmp_path / "run").last_policy
    loaded = surefoot.load(tmp_path / "run", last=True, base=base)
    assert loaded.act([300, 302])[0] == policy.act([300, 302])[0] == pytest.approx(0.2, abs=0.05)
    assert surefoot.export(loaded, tmp_path / "policy.c").exists()
    assert quick_train("a2c", Loaded(), init=policy).last_policy._settings.tracking == policy._settings.tracking
    with pytest.raises(SettingError, match="keeps the tracking"):
        quick_train("a2c", Loaded(), init=policy, tracking=[(1, 0)])
    flags = "--steps 16 --num-envs 2 --rollout-steps 8 --hidden 4 --critic-hidden 4 --quiet --tracking 0:1 2:1:3"
    assert main(["train", "a2c", "Pendulum-v1", *flags.split(), "--out", str(tmp_path / "flag")]) == 0
    assert surefoot.load(tmp_path / "flag")._settings.tracking == ((0, 1, 2.0), (2, 1, 3.0))


@pytest.mark.long
def test_a_learner_takes_it_and_a_gymnasium_environment_shows_its_span():
    with surefoot.Learner(
        "a2c", box(shape=(2,)), box(-1, 1), tracking=[(0, 1, 2)], rollout_steps=4, **SMALL
    ) as learner:
        for step in range(4):
            learner.act([step, 1.0])
            learner.observe([step + 1, 1.0], -1.0, False, False)
        assert len(learner.metrics) == 1
    run = quick_train("a2c", lambda: Sampler(box(shape=(2,)), box(-1, 1)), tracking=[(0, 1)])
    assert 3 < run.settings["tracking"][0][2] < 7  # the range of 64 standard normal numbers


REFUSALS = {
    "a span": (box(shape=(2,)), [(0, 1)], "Give that span"),
    "an index": (box(0, 1, (2,)), [(0, 2)], "out of range"),
    "itself": (box(0, 1, (2,)), [(1, -1)], "its own set point"),
    "a key": (spaces.Dict(level=box(), goal=box()), [("levle", "goal")], "Did you mean 'level'"),
    "a vector": (spaces.Dict(levels=box(shape=(2,)), goal=box()), [("levels", "goal")], "holds 2 numbers"),
    "a choice": (spaces.MultiDiscrete([2, 2]), [(0, 1)], "no number of a Box"),
    "an image": (box(0, 1, (8, 8, 1)), [(0, 1)], "no image"),
    "no pair": (box(0, 1, (2,)), (0, 1), "tracking must be a list"),
}


@pytest.mark.parametrize(("space", "tracking", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_names_no_pair_is_refused(space, tracking, message):
    spec = EnvSpec(ObservationLayout(space), ActionLayout(box(-1, 1)), None)
    with pytest.raises(SettingError, match=message):
        make_plan("trpo", None, {"tracking": tracking}).for_envs(spec, 1)
