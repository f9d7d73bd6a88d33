import json

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot
from surefoot._core.spaces import ActionLayout, Image, ObservationLayout, describe, rebuild
from surefoot._learning.models.layers import Convolution, Dense
from surefoot.errors import SpaceError

from support.build import collect, jostled, linear, make_state, quick_train
from support.envs import Counter, Sampler, box
from support.grids import further, mainly

BIG32 = np.finfo(np.float32).max
BIG64 = np.finfo(np.float64).max
ACTIONS = [
    box(-1, 1, ()),
    box(-1, 3, (2, 3), np.float64),
    box(-0.1, 0.3, (2,), np.float16),
    box(np.float32([-np.inf, 0, -np.inf, 2]), np.float32([np.inf, np.inf, -5, 2]), (4,)),
    box(-BIG32, BIG32),
    box(-BIG64, BIG64, dtype=np.float64),
    box(0, 255, (2,), np.uint8),
    box(-128, 127, (), np.int8),
    box(-np.inf, np.inf, (2,), np.int64),
    box(2**62, 2**62 + 3, (2,), np.int64),
    box(0, 1, (3,), np.bool_),
    spaces.Discrete(1),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(4, start=2**40),
    spaces.Discrete(3, start=250, dtype=np.uint8),
    spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[0, -2], [7, 0]]),
    spaces.MultiBinary([2, 2]),
    spaces.Tuple([spaces.Discrete(2), spaces.Dict([("z", box(0, 1)), ("a", spaces.MultiBinary(2))])]),
]
OBSERVATIONS = [
    *ACTIONS[:4],
    *ACTIONS[6:],
    box(shape=(0,)),
    spaces.Discrete(10**12),
    spaces.OneOf([spaces.Discrete(2), box(shape=(2,))]),
    box(0, 255, (9, 12, 3), np.uint8),
]


@pytest.mark.parametrize("space", [*ACTIONS, *OBSERVATIONS[-4:]], ids=str)
def test_a_space_survives_strict_json(space):
    assert rebuild(json.loads(json.dumps(describe(space), allow_nan=False))) == space


@pytest.mark.parametrize("stride", [further(1), 4])
def test_every_kind_of_space_trains_saves_and_acts(stride, tmp_path):
    observations = spaces.Dict(all=spaces.Tuple(OBSERVATIONS[::stride]), deep=spaces.Dict({3: spaces.Tuple([box()])}))
    env = Sampler(observations, spaces.Tuple(ACTIONS[::stride]))
    run = quick_train("trpo", env, num_envs=None, out=tmp_path, initial_std=3)
    assert run.metrics[-1]["policy/accepted"]
    policy = surefoot.load(tmp_path)
    obs = observations.sample()
    assert policy.observation_space == observations
    for deterministic in (True, False):
        assert env.action_space.contains(policy.act(obs, deterministic=deterministic)[0])


@pytest.mark.parametrize("space", [ACTIONS[0], further(ACTIONS[12]), further(ACTIONS[15])], ids=str)
def test_a_space_on_its_own_trains_and_acts(space):
    policy = quick_train("trpo", lambda: Sampler(space, space)).policy
    assert space.contains(policy.act(space.sample())[0])
    actions, memories = policy.act_batch(np.array([space.sample() for _ in range(3)]))
    assert actions.shape == (3, *space.shape) and memories is None


@pytest.mark.parametrize("space", ACTIONS[:11], ids=str)
def test_any_raw_sample_becomes_a_finite_member(space):
    layout = ActionLayout(space)
    raw = np.float32([-1e30, -3, -1, 0, 0.999, 1, 1e30])[:, None].repeat(layout.leaves[0].feature_size, 1)
    assert all(space.contains(member) and np.isfinite(member).all() for member in layout.to_members(raw))


def test_the_auto_distribution_squashes_only_what_has_both_bounds():
    actions = spaces.Tuple([box(-1, 3), box(0, np.inf), spaces.Discrete(2)])
    state = surefoot.initial_state(surefoot.recipes.trpo(), box(), actions, distribution="auto")
    parts = surefoot.policy_of(state).distribution([0.0]).unit.parts
    assert [type(part).__name__ for part in parts] == ["SquashedGaussian", "Gaussian", "Categorical"]


@pytest.mark.parametrize(("dimensions", "given", "std"), [(1, None, 0.5), (12, None, 0.75), (40, None, 1), (40, 2, 2)])
def test_trpo_s_first_deviation_follows_the_continuous_dimensions(dimensions, given, std):
    actions = spaces.Tuple([box(shape=(dimensions,)), spaces.Discrete(30)])
    state = surefoot.initial_state(surefoot.recipes.trpo(), box(), actions, initial_std=given)
    assert np.exp(surefoot.policy_of(state).distribution([0.0]).unit.parts[0].log_std) == pytest.approx(std)


def test_bounds_map_to_minus_one_and_one():
    assert ActionLayout(box(0, 10, (3,))).to_env(np.float32([-1, 0, 3])).tolist() == [0, 5, 10]
    assert ActionLayout(ACTIONS[3]).to_env(np.zeros(4)).tolist() == [0, 1, -6, 2]
    assert ActionLayout(ACTIONS[4]).to_env(np.float32([0.5])) == 0.5


def test_an_environment_that_edits_its_action_does_not_edit_the_sample():
    class Meddler(Counter):
        def step(self, action):
            result = super().step(action.copy())
            action[:] = -99
            return result

    env = Meddler(action_space=box(0, 10))
    batch, _ = collect(env, 2, policy_network=linear(bias=3), distribution="gaussian", initial_std=1e-9)
    assert batch.action.ravel().tolist() == [3, 3] and env.actions == [10, 10]


def test_large_discrete_observations_stay_distinct():
    layout = ObservationLayout(spaces.Discrete(10**12, start=-5))
    values = [-5, -4, 1019, 10**12 - 6, 2**32 - 5]
    assert len({layout.leaves[0].features(layout.read(value)).tobytes() for value in values}) == len(values)


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Sequence(box()), spaces.Graph(box(), None)], ids=lambda s: type(s).__name__
)
def test_spaces_of_variable_size_are_refused(space):
    for env in (Sampler(spaces.Dict(x=space), box()), Sampler(box(), space)):
        with pytest.raises(SpaceError, match=f"{type(space).__name__} spaces are not supported"):
            surefoot.train("trpo", env)


@pytest.mark.parametrize(
    ("shape", "features"),
    [((3, 20, 30), (20, 30, 3)), ((20, 30, 3), (20, 30, 3)), ((20, 30), (20, 30, 1)), ((4, 20, 30, 3), (20, 30, 12))],
)
def test_images_are_recognised_in_any_order_of_axes(shape, features):
    [part] = ObservationLayout(box(0, 255, shape, np.uint8)).leaves
    assert isinstance(part, Image) and part.feature_shape == features
    pixels = np.zeros(shape, np.uint8)
    np.moveaxis(pixels, (shape.index(20), shape.index(30)), (0, 1))[4, 7] = 9
    assert np.argwhere(part.features(pixels).all(-1)).tolist() == [[4, 7]]


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2), (8, 4)])
def test_the_convolution_is_a_convolution(size, stride):
    rng = np.random.default_rng(0)
    layer = Convolution(Dense(rng, size * size * 3, 5), size, stride)
    image = rng.normal(size=(19, 22, 3)).astype(np.float32)
    span = size // stride
    kernel = layer.dense.weight.reshape(span, span, stride, stride, 3, 5).swapaxes(1, 2).reshape(size, size, 3, 5)
    expected = jax.lax.conv_general_dilated(
        image[None], kernel, (stride,) * 2, "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    assert_allclose(layer(image), np.maximum(expected[0], 0), atol=1e-5)


def test_images_stay_bytes_and_are_learnt_from_with_replay():
    class Spot(Sampler):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.side = self.np_random.integers(2)
            image = np.zeros((2, 14, 14), np.uint8)
            image[0, self.np_random.integers(4) + 9 * self.side] = 255
            return image, {}

        def step(self, action):
            return None, action == self.side, True, False, {}

    def env():
        return Spot(box(0, 255, (2, 14, 14), np.uint8), spaces.Discrete(2))

    batch, state = collect(env, 2)
    assert batch.obs.dtype == batch.next_obs.dtype == np.uint8 and state.model.networks["policy"].encoders
    assert surefoot.evaluate(quick_train("trpo-replay", env, updates=15, max_kl=0.05).policy, env).mean == 1


SPACE_OF = {
    "beta": box(2, 6),
    "squashed": box(2, 6),
    "gamma": box(2),
    "state-gaussian": box(),
    "fixed-gaussian": box(2, 6),
}


@pytest.mark.parametrize("distribution", mainly(["gamma"], SPACE_OF))
def test_each_distribution_trains(distribution):
    run = quick_train("trpo", lambda: Sampler(box(), SPACE_OF[distribution]), distribution=distribution)
    assert all(0 < line["policy/kl"] <= line["policy/max_kl"] for line in run.metrics)


@pytest.mark.parametrize(("distribution", "space"), SPACE_OF.items())
def test_each_distribution_is_a_density_over_real_actions(distribution, space):
    acting = surefoot.policy_of(
        jostled(make_state(surefoot.recipes.trpo(), space, box(), distribution=distribution), 0.1)
    )
    policy = acting.distribution([0.5])
    low, high = {"beta": (2, 6), "squashed": (2, 6), "gamma": (2, 30)}.get(distribution, (-20, 20))
    actions = np.linspace(low, high, 20_001)[1:-1]
    log_density = policy.log_prob(actions[:, None])
    assert np.trapezoid(np.exp(log_density), actions) == pytest.approx(1, abs=1e-3)
    assert policy.entropy() == pytest.approx(-np.trapezoid(np.exp(log_density) * log_density, actions), abs=1e-2)
    assert policy.mode() == pytest.approx(acting.act([0.5])[0]) and space.contains(policy.sample(0))
    assert policy.kl(policy) == 0


def test_every_whole_number_of_a_box_has_an_equal_share_of_the_unit_actions():
    [leaf] = ActionLayout(box(2, 5, dtype=np.int32)).leaves
    units = (np.arange(400)[:, None] + 0.5) / 200 - 1
    assert np.bincount(leaf.to_env(units).ravel()).tolist() == [0, 0, 100, 100, 100, 100]
