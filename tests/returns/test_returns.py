"""Every estimator's exact mean over all trajectories, against dynamic programming."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from surefoot import returns
from surefoot.returns import Steps

from support import numpy_trpo
from support.mdp import ANY_Q, ANY_V, GAMMA, HORIZON, MU, PI, P, Trajectories, backup, q_of, v_of

clips = pytest.mark.parametrize("clip", [np.inf, 1.5, 1.0])
lambdas = pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])


@pytest.fixture
def paths(float64):
    return Trajectories()


def traced(gain, trace):
    """x(s, a) = gain + γ·E[Σ_b trace(s′, b)·x(s′, b)], over the horizon."""
    x = np.zeros((2, 2))
    for _ in range(HORIZON):
        x = gain + GAMMA * P[..., :2] @ (trace * x).sum(1)
    return x


def over_the_horizon(weights, bootstrap):
    """The V and Q of following `weights` until the horizon, and then bootstrapping."""
    v = bootstrap
    for _ in range(HORIZON):
        q = backup(v)
        v = (weights * q).sum(1)
    return v, q


@lambdas
def test_gae(paths, lam):
    advantage = returns.gae(paths.steps, paths.here(ANY_V), paths.next(ANY_V), lam)
    assert_allclose(paths.mean_by_action(advantage), traced(backup(ANY_V) - ANY_V[:, None], lam * MU))


@clips
def test_monte_carlo(paths, clip):
    v, q = over_the_horizon(np.minimum(PI, clip * MU), ANY_V)
    arguments = paths.steps, paths.log_ratio, paths.next(ANY_V), clip
    assert_allclose(paths.mean_by_state(returns.monte_carlo_v(*arguments)), v)
    assert_allclose(paths.mean_by_action(returns.monte_carlo_q(*arguments)), q)


def test_monte_carlo_without_correction_evaluates_the_behaviour(paths):
    assert_allclose(paths.mean_by_state(returns.monte_carlo_v(paths.steps, next_value=paths.next(v_of(MU)))), v_of(MU))


@clips
def test_the_one_step_v_error_weighs_the_whole_error(paths, clip):
    error = returns.v_error(paths.steps, paths.here(ANY_V), paths.next(ANY_V), paths.log_ratio, clip)
    assert_allclose(paths.mean_by_state(error), (np.minimum(PI, clip * MU) * (backup(ANY_V) - ANY_V[:, None])).sum(1))


@pytest.mark.parametrize(("sampled", "evaluated"), [(False, PI), (True, MU)])
def test_the_one_step_q_errors(paths, sampled, evaluated):
    next_value = paths.next(np.asarray(returns.expected_value(PI, ANY_Q)))
    error = returns.q_error(paths.steps, paths.taken(ANY_Q), next_value, sampled)
    assert_allclose(paths.mean_by_action(error), backup((evaluated * ANY_Q).sum(1)) - ANY_Q)


def test_no_gradient_flows_through_a_bootstrap():
    steps = Steps([1.0, 1.0], gamma=0.5)
    for error in (
        lambda v: returns.v_error(steps, v[:2], v[1:]),
        lambda q: returns.q_error(steps, q[:2], q[1:]),
        lambda q: returns.q_error(steps, q[:2], q[1:], sampled=True),
    ):
        assert jax.grad(lambda x, error=error: error(x)[0])(jnp.ones(3)).tolist() == [-1, 0, 0]


@clips
@lambdas
def test_vtrace(paths, clip, lam):
    rho = np.minimum(PI, clip * MU)
    trace = lam * np.minimum(PI, 0.9 * MU)
    error = backup(ANY_V) - ANY_V[:, None]
    correction = np.zeros(2)
    for _ in range(HORIZON):
        later = GAMMA * P[..., :2] @ correction
        correction = (rho * error + trace * later).sum(1)
    result = returns.vtrace(paths.steps, paths.here(ANY_V), paths.next(ANY_V), paths.log_ratio, lam, clip, 0.9)
    assert_allclose(paths.mean_by_state(result.target), ANY_V + correction)
    assert_allclose(paths.mean_by_action(result.advantage), error + lam * later)


@clips
def test_vtrace_settles_on_the_truncated_policy_and_its_advantage_holds_no_weight(paths, clip):
    policy = np.minimum(PI, clip * MU) / np.minimum(PI, clip * MU).sum(1, keepdims=True)
    v = v_of(policy)
    result = returns.vtrace(paths.steps, paths.here(v), paths.next(v), paths.log_ratio, 0.7, clip, 1.0)
    assert_allclose(paths.mean_by_state(result.target), v)
    assert_allclose(paths.mean_by_action(result.advantage), q_of(policy) - v[:, None])


def test_vtrace_loses_no_mass_to_truncation():
    steps = Steps(np.ones((1, 2)), True, gamma=1.0)
    value = 0.0
    for _ in range(30):
        value = returns.vtrace(steps, np.full((1, 2), value), 0.0, np.log([[1.8, 0.2]])).target.mean()
    assert value == pytest.approx(1)  # weighing the whole target would give 0.6


@clips
@lambdas
def test_retrace(paths, clip, lam):
    v = (PI * ANY_Q).sum(1)
    rho = np.minimum(PI, clip * MU)
    expected = ANY_Q + traced(backup(v) - ANY_Q, lam * rho)
    target = returns.retrace(paths.steps, paths.taken(ANY_Q), paths.next(v), paths.log_ratio, lam, clip)
    assert_allclose(paths.mean_by_action(target), expected)
    v_target = returns.v_from_q(paths.steps, paths.taken(ANY_Q), paths.here(v), target, paths.log_ratio, clip)
    assert_allclose(paths.mean_by_state(v_target), v + (rho * (expected - ANY_Q)).sum(1))


@clips
@lambdas
def test_the_fixed_point_of_retrace_is_the_true_q(paths, clip, lam):
    target = returns.retrace(paths.steps, paths.taken(q_of(PI)), paths.next(v_of(PI)), paths.log_ratio, lam, clip)
    assert_allclose(paths.mean_by_action(target), q_of(PI))


@clips
@lambdas
def test_q_targets_from_a_v_critic(paths, clip, lam):
    target = returns.q_from_v(paths.steps, paths.here(ANY_V), paths.next(ANY_V), paths.log_ratio, lam, clip)
    correction = traced(backup(ANY_V) - ANY_V[:, None], lam * np.minimum(PI, clip * MU))
    assert_allclose(paths.mean_by_action(target), ANY_V[:, None] + correction)


def test_untruncated_full_traces_use_the_critic_only_at_the_horizon(paths):
    v = (PI * ANY_Q).sum(1)
    true_v, true_q = over_the_horizon(PI, v)
    traced_v = returns.vtrace(paths.steps, paths.here(v), paths.next(v), paths.log_ratio, 1.0, np.inf, np.inf)
    traced_q = returns.retrace(paths.steps, paths.taken(ANY_Q), paths.next(v), paths.log_ratio, 1.0, np.inf)
    assert_allclose(paths.mean_by_state(traced_v.target), true_v)
    assert_allclose(paths.mean_by_action(traced_q), true_q)


@jax.jit
def gae_and_vtrace(reward, value, next_value, terminated, truncated, gamma, lam):
    steps = Steps(reward, terminated, truncated, gamma=gamma)
    return returns.gae(steps, value, next_value, lam), returns.vtrace(steps, value, next_value, 0.0, lam)


@given(seed=st.integers(0, 10**6), gamma=st.floats(0, 1), lam=st.floats(0, 1), ending=st.floats(0, 1))
def test_gae_is_its_defining_sum_and_on_policy_vtrace_is_gae(seed, gamma, lam, ending):
    rng = np.random.default_rng(seed)
    arguments = *rng.normal(size=(3, 9, 2)), *(rng.random((2, 9, 2)) < ending), gamma, lam
    with jax.enable_x64(True):
        advantage, vtrace = jax.device_get(gae_and_vtrace(*arguments))
    for result in (advantage, vtrace.advantage, vtrace.target - arguments[1]):
        assert_allclose(result, numpy_trpo.gae(*arguments), atol=1e-12)


def test_worked_examples():
    assert returns.gae(Steps([1, 1], gamma=0.5), [0, 0], [0, 4], 1.0).tolist() == [2.5, 3]
    steps = Steps([1, 1], [False, True], gamma=0.5)
    assert_allclose(returns.retrace(steps, [0, 2], [4, 0], np.log([1, 0.5])), [2.75, 1])
    across = Steps([0, 0], truncated=[True, False], gamma=1.0)
    assert returns.vtrace(across, [1, 100], [1, 100], 0.0).advantage.tolist() == [0, 0]


def test_a_trace_stops_at_padding():
    steps = Steps([1, np.nan, 5], gamma=1.0, valid=[True, False, True])
    assert returns.gae(steps, [0, np.nan, 0], [2, np.nan, 0], 1.0).tolist() == [3, 0, 5]


def test_the_leave_one_out_baseline():
    values = [[1, 3, 8], [10, 20, np.nan], [7, 5, np.nan]]
    time = [[0, 0, 0], [1, 1, 1], [0, 2, 2]]
    baseline = returns.leave_one_out(np.array(values), np.array(time), ~np.isnan(values))
    assert_allclose(baseline, [[6, 16 / 3, 11 / 3], [20, 10, 0], [4, 0, 0]], rtol=1e-6)


def test_advantages_of_all_actions_average_to_zero():
    advantages = returns.advantages(ANY_Q, returns.expected_value(PI, ANY_Q))
    assert advantages.shape == (2, 2)
    assert_allclose((PI * advantages).sum(1), 0, atol=1e-6)


def test_standardizing():
    assert_allclose(returns.standardize(np.array([1, 3, np.nan]), np.array([True, True, False])), [-1, 1, 0])
    assert not returns.standardize(np.full(7, 0.1)).any()
    assert_allclose(returns.standardize(np.array([1e30, 0])), [1, -1])
