import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot import optim
from surefoot.distributions import Bernoulli, Categorical
from surefoot.optim import LineSearch, Rejection

from support import mdp

pytestmark = pytest.mark.usefixtures("float64")


def test_the_full_step_meets_the_quadratic_limit():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(8, 8))
    gradient = rng.normal(size=8)
    fisher = root @ root.T
    result = optim.trust_region_step(
        lambda x: gradient @ x, lambda a, b: (b - a) @ fisher @ (b - a) / 2, np.zeros(8), max_kl=0.03, cg_steps=4
    )
    step = result.full_step
    assert step @ (fisher + 0.1 * np.eye(8)) @ step / 2 == pytest.approx(0.03)
    assert result.expected_gain == pytest.approx(-gradient @ step)


def test_the_natural_direction_of_a_tabular_softmax_is_the_advantage():
    advantage = mdp.q_of(mdp.PI) - mdp.v_of(mdp.PI)[:, None]
    visits = np.array([0.7, 0.3])
    result = optim.trust_region_step(
        lambda logits: -visits @ (Categorical(logits).probs * advantage).sum(1),
        lambda old, new: visits @ Categorical(old).kl(Categorical(new)),
        np.log(mdp.PI),
        damping=0.0,
    )
    direction = np.asarray(result.full_step * result.direction_norm / jnp.linalg.norm(result.full_step))
    np.testing.assert_allclose(np.ptp(direction - advantage, axis=1), 0, atol=1e-8)


def rare_arm_step(search):
    start = jnp.log(jnp.array([0.001 / 0.999]))
    result = optim.trust_region_step(
        lambda logit: -jax.nn.sigmoid(logit[0]),
        lambda old, new: Bernoulli(old).kl(Bernoulli(new)),
        start,
        max_kl=0.01,
        damping=0.0,
        search=search,
    )
    return start, result


def test_a_full_step_that_breaks_the_limit_is_shortened():
    _, unsearched = rare_arm_step(None)
    assert unsearched.step_norm == pytest.approx(4.474, abs=1e-3)
    assert unsearched.kl == pytest.approx(0.079, abs=1e-3)
    _, searched = rare_arm_step(LineSearch())
    assert searched.accepted and 0 < searched.kl <= 0.01 and searched.step_fraction < 1


def test_with_one_trial_that_step_is_skipped():
    start, result = rare_arm_step(LineSearch(trials=1))
    assert result.params == start and result.rejection == Rejection.KL_TOO_LARGE


@pytest.mark.parametrize("search", [LineSearch(), LineSearch(["quadratic-kl"]), None])
@pytest.mark.parametrize(
    ("slope", "curvature", "reason"),
    [
        (1.0, -1.0, Rejection.CURVATURE_NOT_POSITIVE),
        (0.0, 1.0, Rejection.ZERO_GRADIENT),
        (np.nan, 1.0, Rejection.NOT_FINITE),
    ],
)
def test_a_step_without_a_direction_is_skipped(slope, curvature, reason, search):
    result = optim.trust_region_step(
        lambda x: slope * x.sum(), lambda a, b: curvature * ((b - a) ** 2).sum() / 2, jnp.ones(2), search=search
    )
    assert result.params.tolist() == [1, 1]
    assert not result.accepted and result.rejection == reason and result.kl == 0
