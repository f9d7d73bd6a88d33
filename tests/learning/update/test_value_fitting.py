import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import surefoot
from surefoot import Algorithm, Phase, optim, recipes, terms
from surefoot.terms import Fit
from surefoot.terms._constrained import expected_gain, sampled_gain

from support.build import KEY, make_batch, make_state
from support.envs import box
from support.grids import further


def fit(v, old=0.5, target=2.0, variance=1.7):
    return Fit(*map(jnp.asarray, (v, old, target, variance)))


class OneRow:
    """The signals of a single row."""

    weight = 1.0
    mean = staticmethod(jnp.mean)

    def __init__(self, v):
        self.fit = lambda of: fit(v, old=0.0, target=1.0, variance=1.0)


@pytest.mark.parametrize(("v", "slope"), [(0.1, -1.8), (0.5, 0), (-1.0, -4), (3.0, 4)])
def test_the_direct_fit_stops_only_on_the_side_of_the_target(v, slope):
    assert jax.grad(lambda v: terms.ClippedValue(clip=0.2)(OneRow(v))[0])(v) == pytest.approx(slope)


def test_huber_is_quadratic_then_linear():
    assert [float(terms.Huber(delta=1.0)(OneRow(v))[0]) for v in (1.5, 4.0)] == [0.125, 2.5]


@pytest.mark.usefixtures("float64")
def test_unclipped_the_sampled_gain_is_the_fall_in_squared_error():
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    gain, ratio = sampled_gain(fit(1.1), nodes, None)
    assert gain @ weights / weights.sum() == pytest.approx(1.5**2 - 0.9**2)
    assert ratio @ weights / weights.sum() == pytest.approx(1)


def test_the_antithetic_pair_gives_the_exact_gradient():
    assert jax.grad(lambda v: sampled_gain(fit(v), jnp.array([1.0, -1.0]), 0.2)[0].mean())(0.5) == pytest.approx(
        2 * 1.5
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("clip", [0.2, 1.5])
@pytest.mark.parametrize("v", [-4.0, 0.1, 0.5, 0.52, 0.9, 2.0, 6.0])
def test_the_analytic_gain_and_its_slope_match_numerical_integration(v, clip):
    old = 0.5
    target = 2.0
    std = np.sqrt(1.7)

    def exact(v):
        x = np.linspace(-25, 25, 400_001)
        density = stats.norm.pdf(x, old, std)
        ratio = stats.norm.pdf(x, v, std) / density
        advantage = (target - old) ** 2 + std**2 - (x - target) ** 2
        return integrate.trapezoid(
            density * np.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage), x
        )

    value, slope = analytic(v, clip)
    assert value == pytest.approx(exact(v), abs=1e-6)
    assert slope == pytest.approx((exact(v + 1e-3) - exact(v - 1e-3)) / 2e-3, abs=1e-3)


analytic = jax.jit(jax.value_and_grad(lambda v, clip: expected_gain(fit(v), clip)[0]))


class Table(eqx.Module):
    """A value for each of two states."""

    values: jax.Array

    def __init__(self, inputs, outputs, key):
        self.values = jnp.array([0.5, -1.0])

    def __call__(self, x):
        return jnp.where(x[0] > 0, self.values[1], self.values[0])


def fitted(critic, updates=1, **fields):
    """The table after fitting state 0 to the targets 0, 0, 0, 4, and state 1 to 2."""
    algorithm = Algorithm([Phase("policy", [terms.Surrogate()], optim.Minibatch(optax.sgd, 0.0, 1, None)), critic])
    state = make_state(algorithm, observation_space=box(), critic_network=Table)
    batch = make_batch(5, obs=[0, 0, 0, 0, 1], reward=[0, 0, 0, 4, 2], terminated=[1] * 5, **fields)
    for index in range(updates):
        state, metrics = surefoot.update(algorithm, state, batch, KEY + index, index / updates)
    return np.asarray(state.model.networks["critic"].body.values), metrics


@pytest.mark.parametrize("value_fit", ["squared", further("direct"), "sampled", further("analytic")])
def test_minibatch_fits_settle_on_the_mean(value_fit):
    critic = recipes.critic_phase(value_fit=value_fit, critic_learning_rate="linear:0.03,0", critic_epochs=5)
    values, metrics = fitted(critic, updates=150)
    assert_allclose(values, [1, 2], atol=0.1)  # putting x = y would settle at 1.48
    assert ("value/mean_ratio" in metrics) == (value_fit in ("sampled", "analytic"))


def test_weight_decay_shrinks_the_weights_beside_adam_s_step():
    rule = optim.Minibatch(optax.adamw, 0.1, epochs=1, size=None, weight_decay=2)
    values, _ = fitted(Phase("critic", [terms.SquaredError()], rule))
    assert_allclose(values, (1 - 0.1 * 2) * np.array([0.5, -1]) + 0.1, atol=1e-5)


def test_replay_weights_apply():
    values, _ = fitted(Phase("critic", [terms.SquaredError()], optim.LBFGS()), weight=[1, 1, 1, 3, 1])
    assert_allclose(values, [2, 2], atol=1e-3)


def test_a_mixed_target_moves_a_table_by_that_share():
    values, metrics = fitted(recipes.critic_phase(value_fit="lbfgs", critic_l2=0.0))
    assert_allclose(values, [0.5 + 0.1 * 0.5, -1 + 0.1 * 3], atol=1e-4)
    errors = np.array([0, 0, 0, 4, 2]) - values[[0, 0, 0, 0, 1]]
    assert metrics["value/absolute_error"] == pytest.approx(np.abs(errors).mean())
    assert metrics["value/squared_error"] == pytest.approx((errors**2).mean())
    assert metrics["value/change"] == pytest.approx((4 * 0.05 + 0.3) / 5, abs=1e-4)


def test_a_trust_region_fit_keeps_to_its_limit():
    values, metrics = fitted(recipes.critic_phase(value_fit="trust-region", critic_max_kl=0.01))
    variance = np.mean((np.array([0, 0, 0, 4, 2]) - [0.5, 0.5, 0.5, 0.5, -1]) ** 2)
    distance = (4 * (values[0] - 0.5) ** 2 + (values[1] + 1) ** 2) / 5 / (2 * variance)
    assert 0.002 < distance <= 0.01
    assert metrics["value/kl"] == pytest.approx(distance, rel=1e-4)
