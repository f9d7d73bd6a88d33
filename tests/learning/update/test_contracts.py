"""What every step rule owes to every term, including ones written outside the package."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import surefoot
from surefoot import Algorithm, Phase, optim, terms
from surefoot._core.scheduling import at_progress
from surefoot.estimators import Critics, Difference, Retrace

from support.build import KEY, flat, jostled, make_state, objective_of, random_batch, same_bits
from support.envs import box
from support.grids import further, mainly


class Descent:
    def init(self, params):
        return 0

    def step(self, objective, params, count, key):
        return jax.tree.map(lambda x, g: x - 0.01 * g, params, jax.grad(objective.loss)(params)), count + 1, {}


class Prepared(eqx.Module):
    """Has both hooks. Its prepared rows must stay matched to the batch however a rule shuffles."""

    weight: float = 1.0

    def initial_state(self):
        return 0

    def prepare(self, s):
        return s.batch.reward

    def __call__(self, s, updates, reward):
        poison = jnp.where(s.mean(jnp.abs(reward - s.batch.reward)) > 0, jnp.nan, 1)
        return self.weight * poison * s.mean(s.ratio * reward), {"updates": updates}

    def adapt(self, s, updates):
        return updates + 1


RULES = {
    "trpo": optim.NaturalStep(1e-3, fisher_fraction=0.5),
    "npg": optim.NaturalStep(1e-3, fisher="kl-hessian", search=None),
    "lbfgs": optim.LBFGS(3),
    "adam": optim.Minibatch(optax.adam, "linear:1e-3,0", epochs=2, size=7, max_grad_norm=0.5),
    "finished-optimiser": optim.Minibatch(optax.rmsprop(1e-4), size=None),
    "own": Descent(),
}
POLICY_TERMS = [
    terms.Surrogate(),
    terms.Surrogate(clip=0.2),
    terms.Entropy(),
    terms.KLPenalty(),
    terms.DifferentiableLoss(lambda obs, action: (action - obs[0]) ** 2),
    Prepared(),
]
VALUE_TERMS = [
    terms.SquaredError(),
    terms.Huber(),
    terms.ClippedValue(),
    terms.SampledValue(),
    terms.AnalyticValue(),
    terms.L2(),
]


@pytest.mark.parametrize("name", mainly(["trpo", "adam", "own"], RULES))
def test_every_rule_lowers_a_sum_of_all_the_terms(name):
    phases = [Phase("policy", POLICY_TERMS, RULES[name]), Phase("critic", VALUE_TERMS, RULES[name])]
    algorithm = Algorithm(phases)
    state = jostled(make_state(algorithm, box(-1, 1)))
    batch = random_batch(state)
    after, metrics = surefoot.update(algorithm, state, batch, KEY)
    for prefix in ("policy", "value"):
        assert metrics[f"{prefix}/accepted"] and metrics[f"{prefix}/loss"] < metrics[f"{prefix}/loss_before"]
    assert np.isfinite(flat(metrics)).all()
    assert same_bits(after.model.normalizers, state.model.normalizers)
    assert same_bits((after, metrics), surefoot.update(algorithm, state, batch, KEY))
    assert surefoot.update(algorithm, after, batch, KEY)[1]["policy/updates"] == 1

    # A loss that is not finite leaves the parameters and the optimiser as they were.
    broken, metrics = surefoot.update(algorithm, state, batch.replace(reward=batch.reward * np.nan), KEY)
    assert same_bits(broken.model, state.model) and not metrics["policy/accepted"]
    assert np.isfinite(flat(broken)).all()


@pytest.mark.parametrize("term", [*POLICY_TERMS, terms.AllActions(), *VALUE_TERMS], ids=lambda t: type(t).__name__)
def test_every_term_scales_with_its_weight_and_ignores_invalid_rows(term):
    listed = isinstance(term, terms.AllActions)
    parts = ["critic", "q"] if term in VALUE_TERMS else ["policy"]
    estimator = Difference(Retrace(), Critics(), all_actions=listed)
    others = [Phase(part, [terms.L2()], Descent()) for part in ("policy", "critic", "q")]

    @eqx.filter_jit
    def loss_and_gradient(algorithm, state, batch, params):
        return jax.value_and_grad(objective_of(algorithm, state, batch)[0].loss)(params)

    for part in parts:
        single, double = (
            at_progress(
                Algorithm([Phase(part, [dataclasses.replace(term, weight=w)], Descent()), *others], 0.9, estimator), 0
            )
            for w in (1.0, 2.0)
        )
        state = jostled(make_state(single, None if listed else box(-1, 1)))
        params = jostled(state, 0.05, seed=1).model.parameters([part])
        batch = random_batch(state).replace(valid=np.arange(24).reshape(6, 4) < 18)
        base = flat(loss_and_gradient(single, state, batch, params))
        assert np.isfinite(base).all() and base[1:].any()
        np.testing.assert_allclose(
            flat(loss_and_gradient(double, state, batch, params)), 2 * base, rtol=1e-4, atol=1e-6
        )
        spoilt = batch.replace(obs=np.where(batch.valid[..., None], batch.obs, np.nan).astype(np.float32))
        np.testing.assert_array_equal(flat(loss_and_gradient(single, state, spoilt, params)), base)


@pytest.mark.parametrize(("real", "size"), [(65, 64), (1, 64), (40, 8)])
def test_an_epoch_of_minibatches_sees_every_real_row_once(real, size):
    algorithm = Algorithm([Phase("policy", [terms.L2()], Descent())])
    state = make_state(algorithm)
    rows = np.arange(65, dtype=np.float32)[:, None]
    objective, _ = objective_of(algorithm, state, random_batch(state, 65, 1).replace(reward=rows, valid=rows < real))
    count, minibatch = optim.Minibatch(optax.sgd, 0.1, 1, size)._minibatches(objective, jax.random.key(0))
    batches = [minibatch(index).data.rows.batch for index in range(count)]
    seen = [np.asarray(batch.reward)[np.asarray(batch.valid)] for batch in batches]
    assert sorted(np.concatenate(seen)) == list(range(real))
    assert max(map(len, seen)) <= size and np.ptp(list(map(len, seen))) <= 1


@pytest.mark.parametrize("optimizer", [optax.adam, *map(further, [optax.adamw, optax.rmsprop, optax.sgd]), optax.lamb])
def test_minibatch_steps_are_those_of_optax_array_by_array(optimizer):
    rule = optim.Minibatch(optimizer, 0.01, epochs=2, size=None)
    algorithm = Algorithm([Phase("policy", [terms.Surrogate()], rule)])
    state = jostled(make_state(algorithm))
    objective, start = objective_of(algorithm, state, random_batch(state))
    step = jax.jit(lambda *found: rule.step(objective, *found, KEY)[:2])
    gradient = jax.jit(jax.grad(objective.loss))
    found = step(*step(start, rule.init(start)))

    params = start
    moments = optimizer(0.01).init(start)
    for _ in range(4):
        updates, moments = optimizer(0.01).update(gradient(params), moments, params)
        params = optax.apply_updates(params, updates)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-5), found, (params, moments))


def test_gradient_clipping_bounds_the_step():
    rule = optim.Minibatch(optax.sgd, 1.0, epochs=1, size=None, max_grad_norm=0.01)
    algorithm = Algorithm([Phase("policy", [terms.Surrogate(100.0)], rule)])
    state = jostled(make_state(algorithm))
    after, _ = surefoot.update(algorithm, state, random_batch(state), KEY)
    assert np.linalg.norm(flat(after.model) - flat(state.model)) == pytest.approx(0.01, rel=1e-3)
