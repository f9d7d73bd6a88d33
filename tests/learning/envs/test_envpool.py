"""The compiled loop over an EnvPool, against the Python loop over another with the same seeds."""

import gc
import weakref

import jax
import numpy as np
import pytest

import surefoot
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.models.actor import Actor
from surefoot._learning.rollout.host_collector import HostCollector
from surefoot._learning.rollout.opening import open_collector
from surefoot.errors import NonFiniteError

from support.build import collect, make_state, quick_train


def both_loops(env, kwargs=None, **settings):
    request = EnvRequest(EnvSource.of(f"envpool/{env}"), 3, 0, kwargs=kwargs or {})
    compiled = open_collector(request)
    python = HostCollector(open_collector(request).envs)
    spec = python.spec
    model = make_state(surefoot.recipes.trpo(), spec.actions.space, spec.observations.space, **settings).model
    return compiled, python, model


def assert_same(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, strict=True), first, second)


@pytest.mark.parametrize(
    ("env", "settings", "x64"), [("Hopper-v5", {}, False), ("CartPole-v1", {"memory": "gru"}, True)]
)
def test_it_gives_the_same_rows_across_resets_rollouts_and_a_restart(env, settings, x64):
    with jax.enable_x64(x64):
        compiled, python, model = both_loops(env, {"max_episode_steps": 20}, **settings)
        actor = Actor(model, keeps_distribution=True)
        batches = []
        for loop in (compiled, python):
            loop.reset(actor)
            batches.append([loop.collect(actor, 45), loop.collect(actor, 45)])
            loop.restart(actor, 500)
            batches[-1].append(loop.collect(actor, 45))
        assert (compiled.loop, python.loop) == ("envpool", "python")
        assert np.any([batch.terminated for batch in batches[0]]) and np.any([batch.truncated for batch in batches[0]])
        assert_same(*batches)
        assert_same(compiled.snapshot().arrays, python.snapshot().arrays)


def test_it_stops_at_the_first_nan_and_lets_go_of_the_pool():
    compiled, python, model = both_loops("Pendulum-v1")
    broken = model.with_parameters(jax.tree.map(lambda x: x * np.nan, model.parameters(["policy"])))
    for loop in (python, compiled):
        loop.reset(Actor(model))
        loop.collect(Actor(model), 7)
        with pytest.raises(NonFiniteError, match="environment 0 at step 8 "):
            loop.collect(Actor(broken), 7)
    pool = weakref.ref(compiled.envs.env)
    del compiled, loop
    gc.collect()
    assert pool() is None


def test_it_compiles_only_in_the_first_update(caplog):
    def forget_the_first_update(report):
        if report["step"] == 4:
            assert "Compiling" in caplog.text
            caplog.clear()

    with jax.log_compiles():
        run = quick_train(
            "a2c", "envpool/CartPole-v1", num_envs=2, rollout_steps=2, updates=40, callback=forget_the_first_update
        )
    assert "Compiling" not in caplog.text
    assert run.metrics[0]["episode/count"] == 0 < sum(line["episode/count"] for line in run.metrics)


ATARI = {"episodic_life": True, "reward_clip": True, "img_height": 8, "img_width": 8}


def test_a_lost_life_ends_an_episode_and_not_the_game():
    batch, _ = collect("envpool/Breakout-v5", 250, count=1, env_kwargs=ATARI, info_keys=("lives",))
    assert batch.info["lives"][batch.terminated][:3].tolist() == [4, 3, 2]


@pytest.mark.long
def test_a_score_leaves_out_clipped_rewards_and_lives():
    policy = surefoot.policy_of(collect("envpool/SpaceInvaders-v5", 1, env_kwargs=ATARI)[1])
    options = {"episodes": 1, "deterministic": False}
    with pytest.warns(UserWarning, match="leaves out (reward_clip|episodic_life)"):
        score = surefoot.evaluate(policy, "envpool/SpaceInvaders-v5", env_kwargs=ATARI, **options).mean
    plain = {"img_height": 8, "img_width": 8}
    assert score == surefoot.evaluate(policy, "envpool/SpaceInvaders-v5", env_kwargs=plain, **options).mean >= 30


def test_masks_under_another_name_are_obeyed_and_those_that_cannot_be_are_named():
    batch, _ = collect("envpool/Play2048-v1", 30)
    assert not batch.mask.all() and np.take_along_axis(batch.mask, batch.action[..., None], -1).all()
    with pytest.raises(surefoot.errors.IncompatibleError, match="mask, which cannot be obeyed"):
        collect("envpool/Tetris-v0", 1)
    with pytest.raises(surefoot.errors.EnvError, match=r"2 players.*one agent"):
        collect("envpool/TicTacToe-v1", 1)
