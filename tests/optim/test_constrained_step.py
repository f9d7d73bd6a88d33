"""The constrained step against SciPy's solution of the dense problem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

from surefoot import optim

from support.grids import further

SIZE = 6
MAX_KL = 0.02


@jax.jit
def linear_step(g, normals, values, fisher):
    def divergence(old, new):
        return (new - old) @ fisher @ (new - old) / 2

    functions = lambda x: g @ x, lambda x: values + normals @ x, divergence
    return optim.constrained_step(*functions, jnp.zeros_like(g), max_kl=MAX_KL, damping=0.0, cg_steps=30)


def problem(rng, count):
    root = rng.normal(size=(SIZE, SIZE))
    normals = rng.normal(size=(count, SIZE))
    fisher = root @ root.T / SIZE + 0.3 * np.eye(SIZE)
    reach = np.sqrt(2 * MAX_KL * np.einsum("mi,ij,mj->m", normals, np.linalg.inv(fisher), normals))
    return rng.normal(size=SIZE), normals, reach * rng.uniform(-1.3, 1.3, count), fisher, reach


def by_scipy(objective, inequality, fisher, size):
    region = {"type": "ineq", "fun": lambda x: 1 - x[:SIZE] @ fisher @ x[:SIZE] / (2 * MAX_KL)}
    constraints = [region, {"type": "ineq", "fun": inequality}]
    return minimize(
        objective, np.zeros(size), method="SLSQP", constraints=constraints, tol=1e-13, options={"maxiter": 500}
    ).x


@pytest.mark.parametrize("wide", [further(True), False])
@pytest.mark.parametrize("count", [1, further(2), 3])
def test_the_step_is_scipy_s_in_every_case(count, wide):
    rng = np.random.default_rng(count)
    cases = set()
    for _ in range(40):
        g, normals, values, fisher, reach = problem(rng, count)
        with jax.enable_x64(wide):
            step = jax.device_get(linear_step(g, normals, values, fisher))
        # The largest fraction, of what each broken constraint needs or could get alone, that all can have at once.
        asked = np.where(values > 0, np.minimum(values, reach), 0)

        def slack(x, asked=asked, normals=normals, values=values):
            return np.append(-(x[-1] * asked + np.minimum(values, 0) + normals @ x[:SIZE]), 2 - x[-1])

        recovery = by_scipy(lambda x: -x[-1], slack, fisher, SIZE + 1)
        assert step.recovery == (recovery[-1] < 1 or (values > reach).any())
        if recovery[-1] < 1 + 1e-6:
            expected = recovery[:SIZE]
            case = "recovery"
        else:
            expected = by_scipy(g.dot, lambda x: slack(np.append(x, 1))[:-1], fisher, SIZE)
            is_free = (values + normals @ expected < -1e-6).all()
            case = "free" if is_free else "from outside" if (values > 0).any() else "from inside"
        cases.add(case)
        np.testing.assert_allclose(
            step.full_step, expected, atol=3e-3 if case == "recovery" else 1e-5 if wide else 2e-4
        )
        assert step.accepted and 0 < step.kl <= MAX_KL
        assert (values + normals @ step.params <= np.maximum(values, 0) + 1e-6).all()
    assert cases == {"free", "from inside", "from outside", "recovery"}


def test_units_repeats_and_constraints_that_no_step_can_change():
    g, normals, _, fisher, reach = problem(np.random.default_rng(0), 1)
    usual = linear_step(g, normals, 0.5 * reach, fisher).full_step
    for scale in (1e-9, 1e9):
        np.testing.assert_allclose(
            linear_step(g, scale * normals, scale * 0.5 * reach, fisher).full_step, usual, atol=1e-5
        )
    three = np.concatenate([normals, 2 * normals, 0 * normals])
    step = linear_step(g, three, np.concatenate([0.5 * reach, reach, [1.0]]), fisher)
    np.testing.assert_allclose(step.full_step, usual, atol=1e-4)
    assert step.recovery and step.accepted
    assert linear_step(g, normals * np.nan, reach, fisher).rejection == optim.Rejection.NOT_FINITE


def test_the_search_keeps_a_curved_constraint_and_the_measured_divergence():
    def divergence(old, new):
        return jnp.sum(jnp.cosh(4 * (new["x"] - old["x"])) - 1)

    def take(params):
        inside_a_circle = lambda p: jnp.sum(p["x"] ** 2) - 1  # noqa: E731
        return optim.constrained_step(lambda p: -p["x"].sum(), inside_a_circle, divergence, params, max_kl=0.5)

    params = {"x": jnp.array([0.0, -2.0])}
    take = jax.jit(take)
    for _ in range(40):
        before = float(jnp.sum(params["x"] ** 2))
        step = take(params)
        params = step.params
        assert step.kl <= 0.5 and jnp.sum(params["x"] ** 2) <= max(before, 1)
    assert jnp.sum(params["x"] ** 2) <= 1 and params["x"].sum() > 0
