import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot
from surefoot import recipes
from surefoot.errors import SpaceError

from support.build import KEY, collect, jostled, make_batch, make_state, objective_of, quick_train, random_batch
from support.envs import Counter, Cue, JaxCounter, Sampler, box
from support.grids import further


class Counting(eqx.Module):
    """Its memory counts the steps of the episode, and its output is the count that came in."""

    size: int = eqx.field(static=True)

    def __init__(self, inputs, outputs, key):
        self.size = outputs

    def initial_memory(self):
        return jnp.zeros(())

    def __call__(self, x, count):
        return jnp.full(self.size, count), count + 1


@pytest.mark.parametrize("env", [Counter, JaxCounter])
def test_memory_resets_at_episode_starts_and_carries_across_rollouts(env):
    networks = {"policy_network": Counting, "critic_network": Counting, "initial_std": 1e-6}
    env = env(truncates=True)
    env.action_space = box()
    batches, state = collect(env, steps=4, count=1, rollouts=2, **networks)
    learning = [objective_of(recipes.trpo(gamma=1, gae_lambda=0), state, batch)[0].data.rows for batch in batches]
    counts = [0, 1, 2, 0, 1, 2, 0, 1]
    assert np.concatenate([batch.action for batch in batches]).ravel().round().tolist() == counts
    assert np.concatenate([rows.distribution.mean for rows in learning]).ravel().tolist() == counts
    # The bootstrap takes one more step of the cell, onto the final observation.
    assert np.concatenate([rows.targets.value for rows in learning]).ravel().tolist() == [n + 2 for n in counts]


def test_windows_start_from_the_right_memory():
    algorithm = recipes.ppo()
    state = jostled(make_state(algorithm, memory="lstm", memory_size=4))
    objective, params = objective_of(algorithm, state, random_batch(state, steps=7))
    windows = objective.windowed(3)
    assert windows.real.shape == (12,) and windows.data.rows.batch.valid.sum() == 28
    np.testing.assert_allclose(windows.signals(params).ratio, 1, atol=1e-5)


def test_the_program_does_not_grow_with_the_rollout():
    algorithm = recipes.trpo()
    state = make_state(algorithm, observation_space=box(), memory="gru", memory_size=4)
    short, long = (
        eqx.filter_jit(surefoot.update).lower(algorithm, state, make_batch(steps, 2), KEY).as_text().count("\n")
        for steps in (160, 1600)
    )
    assert long < 1.02 * short


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    """Memory, masks, Dict observations and mixed actions, all at once."""

    def env():
        return Cue(delayed=True, masked=True, nested=True, mixed=True)

    folder = tmp_path_factory.mktemp("recall")
    settings = {"memory": "gru", "memory_size": 8, "critic_learning_rate": 0.01}
    quick_train("trpo", env, updates=50, rollout_steps=64, max_kl=0.02, out=folder, **settings)
    return surefoot.load(folder), env


def test_trpo_learns_with_everything_at_once(recall):
    assert surefoot.evaluate(*recall, episodes=20).mean > 1.8  # without memory the best is 1


def test_act_and_value_carry_the_memory(recall):
    policy = recall[0]
    hidden = {"cue": [0], "clock": 1}
    legal = [1, 1, 0]
    memories = [policy.act({"cue": [cue], "clock": 0}, mask=legal)[1] for cue in (-1, 1)]
    singly = [policy.act(hidden, memory, mask=legal)[0] for memory in memories]
    assert [action["choice"] for action in singly] == [0, 1]
    assert policy.value(hidden, memories[0]) > 1
    assert policy.value(hidden, memories[0]) != policy.value(hidden, memories[1])
    together, after = policy.act_batch([hidden] * 3, [*memories, None], masks=[legal] * 3)
    np.testing.assert_allclose(together["push"][:2], [action["push"] for action in singly], atol=1e-5)
    assert len(after) == 3
    with pytest.raises(SpaceError, match="memory must be None"):
        policy.act(hidden, np.zeros(3), mask=legal)


def test_the_policy_acts_without_what_only_the_critic_sees(tmp_path):
    space = spaces.Dict(seen=box(), extra=spaces.Dict(secret=box()))
    quick_train(
        "trpo", lambda: Sampler(space, box(-1, 1)), critic_only=["extra"], memory="gru", memory_size=4, out=tmp_path
    )
    policy = surefoot.load(tmp_path)
    whole = [{"seen": [1], "extra": {"secret": [secret]}} for secret in (0, 1)]
    action, memory = policy.act({"seen": [1]})
    assert action == policy.act(whole[0])[0] == policy.act(whole[1])[0]
    assert policy.value(whole[0]) != policy.value(whole[1])
    assert policy.act({"seen": [1]}, memory)[0] == policy.act(whole[0], policy.act(whole[1])[1])[0]
    assert len(surefoot.evaluate(policy, Sampler(spaces.Dict(seen=box()), box(-1, 1)), episodes=2).returns) == 2
    with pytest.raises(SpaceError, match=r"observation\['extra'\]\['secret'\] is missing"):
        policy.value({"seen": [1]})
    with pytest.raises(SpaceError, match="critic_only"):
        policy.value(whole[0], memory)


# Every recipe meets every feature, and every two features meet with each on and off.
EVERYTHING = {"delayed": True, "masked": True, "nested": True, "mixed": True}
CROSSINGS = [
    *(further(name, EVERYTHING, {}) for name in ["npg", "ppo", "ppo-penalty", "ppo-lbfgs", "a2c"]),
    further("cem", EVERYTHING, {"population": 4}),
    ("trpo-replay", EVERYTHING, {"priority_alpha": 0.7, "sequence_length": 3, "fisher_fraction": 0.5}),
    further("ppo-replay", EVERYTHING, {"explore_epsilon": 0.2}),
    further("retrace-q", EVERYTHING | {"mixed": False}, {"priority_alpha": 0.7}),
    further("trpo", {"delayed": True}, {"value_fit": "trust-region"}),
    further("ppo", {"masked": True}, {"epsilon": 0.1, "temperature": 2}),
    further("ppo-lbfgs", {"nested": True}, {"value_fit": "lbfgs"}),
    further("npg", {"mixed": True}, {"distribution": "state-squashed"}),
]


@pytest.mark.parametrize(
    ("name", "features", "settings"), CROSSINGS, ids=lambda x: x if isinstance(x, str) else "+".join(x)
)
def test_recipes_cross_with_memory_masks_dicts_and_mixed_actions(name, features, settings, tmp_path):
    memory = {"memory": "lstm" if "ppo" in name else "gru", "memory_size": 4} if features.get("delayed") else {}
    run = quick_train(name, Cue, env_kwargs=features, out=tmp_path, **memory, **settings)
    last = run.metrics[-1]
    assert name == "cem" or last.get("policy/accepted", last.get("q/accepted"))
    assert name in ("cem", "retrace-q") or last["policy/kl"] > 0
    assert last["policy/max_kl"] is None or name == "npg" or last["policy/kl"] <= last["policy/max_kl"]
    before, after = (
        surefoot.evaluate(p, Cue, env_kwargs=features, episodes=2) for p in (run.policy, surefoot.load(tmp_path))
    )
    assert before.returns.tolist() == after.returns.tolist()
