import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot import optim

from support.numpy_trpo import krylov_solve


@jax.jit
def solve(matrix, b, steps):
    return optim.conjugate_gradient(lambda v: matrix @ v, b, steps=steps, tolerance=1e-26)


@given(seed=st.integers(0, 10**6), steps=st.integers(1, 6), log_condition=st.floats(0.3, 2))
def test_gives_the_best_solution_in_the_krylov_space(seed, steps, log_condition):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    b = rng.normal(size=6)
    matrix = basis * np.logspace(0, log_condition, 6) @ basis.T
    with jax.enable_x64(True):
        result = jax.device_get(solve(matrix, b, steps))
    x = result.solution
    np.testing.assert_allclose(
        x, np.linalg.solve(matrix, b) if steps == 6 else krylov_solve(matrix, b, steps), atol=1e-8
    )
    assert result.curvature == pytest.approx(x @ matrix @ x)
    assert result.residual == pytest.approx(np.linalg.norm(b - matrix @ x), abs=1e-9)


def test_stops_at_the_exact_answer_instead_of_dividing_zero_by_zero():
    result = optim.conjugate_gradient(lambda v: v, jnp.array([3, 4]), steps=10)
    assert result.solution.tolist() == [3, 4]
    assert result.iterations == 1


def test_keeps_the_structure_of_a_pytree():
    b = {"w": jnp.arange(6.0).reshape(2, 3), "rest": (jnp.array(2.0), None)}
    solution = optim.conjugate_gradient(lambda v: jax.tree.map(lambda x: 2 * x, v), b).solution
    np.testing.assert_array_equal(solution["w"], b["w"] / 2)
    assert solution["rest"] == (1.0, None)


@pytest.mark.parametrize("scale", [-1.0, 0.0, np.nan])
def test_curvature_that_is_not_positive_gives_no_direction(scale):
    result = optim.conjugate_gradient(lambda v: scale * v, jnp.array([3.0, 4.0]))
    assert result.solution.tolist() == [0, 0]
    assert not result.positive


def test_keeps_the_last_good_iterate_of_an_indefinite_matrix():
    result = optim.conjugate_gradient(lambda v: jnp.array([2.0, -1.0]) * v, jnp.array([2.0, 1.0]))
    np.testing.assert_allclose(result.solution, np.array([2, 1]) * 5 / 7, rtol=1e-6)
    assert not result.positive
