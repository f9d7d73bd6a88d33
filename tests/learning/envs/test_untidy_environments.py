"""Environments as people write them, and as they go wrong."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import surefoot
from surefoot.errors import EnvError, NonFiniteError, SimulatorError

from support.build import collect, quick_train
from support.envs import Counter, JaxCounter, box


class Altered(Counter):
    """`change` rewrites the results of `step`, from the step number `at`."""

    def __init__(self, change, at=0):
        super().__init__()
        self.change = change
        self.at = at

    def step(self, action):
        result = super().step(action)
        return self.change(*result) if self.total_steps >= self.at else result


class OneBuffer(Counter):
    shared = np.zeros(1, np.float32)

    def observe(self):
        self.shared[0] = self.t
        return self.shared


class BareReset(Counter):
    def reset(self):
        return super().reset()[0]


class NoInfo(Counter):
    def reset(self, seed):
        return [super().reset(seed=seed)[0], None]


class Duck:
    observation_space = box()
    action_space = spaces.Discrete(2)

    def __init__(self):
        inner = Counter()
        self.reset = inner.reset
        self.step = inner.step


SLOPPY = {
    "lists": lambda: Altered(lambda o, r, te, tr, i: [o.tolist(), 1, int(te), 0, None]),
    "scalars": lambda: Altered(lambda o, r, te, tr, i: (int(o[0]), True, np.bool_(te), None, [])),
    "arrays": lambda: Altered(
        lambda o, r, te, tr, i: (o[None].astype(float), np.ones((1, 1)), np.array([te]), jnp.array(False), i)
    ),
    "one buffer": OneBuffer,
    "bare reset": BareReset,
    "no info": NoInfo,
    "no base class": Duck,
}


@pytest.mark.parametrize("name", SLOPPY)
def test_a_sloppy_environment_gives_the_tidy_batch(name):
    batch, _ = collect(SLOPPY[name], 4)
    assert batch.obs[..., 0].T.tolist() == [[0, 1, 2, 0]] * 2
    assert batch.next_obs[..., 0].T.tolist() == [[1, 2, 3, 1]] * 2
    assert batch.terminated.T.tolist() == [[False, False, True, False]] * 2
    assert (batch.reward == 1).all() and not batch.truncated.any()


def test_a_vector_environment_that_reuses_its_buffer():
    batch, _ = collect(SyncVectorEnv([Counter] * 2, copy=False, autoreset_mode="Disabled"), 4)
    assert batch.next_obs[:, 0, 0].tolist() == [1, 2, 3, 1]


def test_an_environment_that_drops_its_seed_is_still_seeded():
    class Forgetful(Counter):
        def reset(self, **_):
            self.t = 0
            return [self.np_random.random()], {}

    first, again = (collect(Forgetful, 1)[0].obs.ravel().tolist() for _ in range(2))
    assert first == again and first[0] != first[1]


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("reward", lambda o, r, *rest: (o, np.nan, *rest)),
        ("reward", lambda o, r, *rest: (o, -np.inf, *rest)),
        ("observation", lambda o, *rest: (o * np.inf, *rest)),
    ],
)
def test_a_non_finite_value_is_named_and_the_last_good_policy_is_saved(field, change, vectorised, tmp_path):
    envs = iter([Counter(), Counter(), Altered(change, at=5)])
    source = SyncVectorEnv([envs.__next__] * 3, autoreset_mode="SameStep") if vectorised else envs.__next__
    policies = []
    with pytest.raises(NonFiniteError, match=f"{field} from environment 2 at step 5"):
        quick_train(
            "trpo", source, 9, num_envs=3, rollout_steps=2, out=tmp_path, callback=lambda r: policies.append(r.policy)
        )
    assert len(policies) == len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    assert surefoot.load(tmp_path).value([1]) == policies[-1].value([1])


def test_a_non_finite_value_from_a_jax_environment(tmp_path):
    class Blows(JaxCounter):
        def step(self, key, t, action):
            obs, t, reward, *rest = super().step(key, t, action)
            return obs, t, jnp.where(t == 5, jnp.nan, reward), *rest

    with pytest.raises(NonFiniteError, match="reward from environment 0 at step 5"):
        quick_train("trpo", Blows(9), out=tmp_path)
    assert np.isfinite(surefoot.load(tmp_path).value([1]))


@pytest.mark.parametrize("wrappers", [[], [lambda env: gym.wrappers.TimeLimit(env, 9)]])
def test_the_old_gym_interface_is_named_and_leaves_no_folder(wrappers, tmp_path):
    with pytest.raises(EnvError, match="old Gym interface"):
        quick_train(
            "trpo", lambda: Altered(lambda o, r, te, tr, i: (o, r, te, i)), wrappers=wrappers, out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, *rest: ([1, 2], *rest), r"environment 0 at step 2: observation has shape \(2,\), not \(1,\)"),
        (lambda o, *rest: ("high", *rest), "observation is not an array of numbers"),
        (lambda o, r, *rest: (o, [1, 2], *rest), "reward must be one number"),
        (lambda o, r, *rest: (o, None, *rest), "reward must be one number"),
        (lambda *result: None, "step must return five values"),
        (lambda *result: (*result[:4], {"t": np.nan}), r"info\['t'\] from environment 0 at step 2"),
    ],
)
def test_unusable_answers_are_explained(change, message):
    with pytest.raises(EnvError, match=message):
        collect(lambda: Altered(change, at=2), 3, info_keys=("t",))


def test_a_discrete_observation_outside_its_space_is_an_error():
    env = Counter()
    env.observation_space = spaces.Discrete(2)
    with pytest.raises(EnvError, match=r"step 2: observation is 2.0, which is not in Discrete\(2\)"):
        collect(env, 3)


def test_an_exception_in_the_environment_keeps_its_cause():
    with pytest.raises(SimulatorError, match="ZeroDivisionError was raised by environment 0 at step 3") as caught:
        collect(lambda: Altered(lambda *_: 1 / 0, at=3), 3)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
