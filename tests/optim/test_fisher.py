import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.linalg
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

from surefoot import optim, recipes

from support import numpy_trpo
from support.build import jostled, make_state, objective_of, random_batch, same_bits, widened
from support.envs import box
from support.grids import further

pytestmark = pytest.mark.usefixtures("float64")


def problem(action_space, **settings):
    algorithm = recipes.trpo()
    state = widened(jostled(make_state(algorithm, action_space, hidden=(3,), **settings)))
    return algorithm, state, widened(random_batch(state, steps=7, envs=2, seed=3))


@eqx.filter_jit
def both_products_as_matrices(algorithm, state, batch):
    objective, params = objective_of(algorithm, state, batch)
    vector, unravel = ravel_pytree(params)
    products = [
        optim.gauss_newton_product(objective.outputs, objective.divergence, params),
        optim.kl_hessian_product(lambda a, b: objective.divergence(objective.outputs(a), objective.outputs(b)), params),
    ]
    return [jax.vmap(lambda v, f=f: ravel_pytree(f(unravel(v)))[0])(np.eye(len(vector))) for f in products]


def jacobian_of(function, at):
    return np.stack([(function(at + d) - function(at - d)) / 2e-6 for d in 1e-6 * np.eye(len(at))], -1)


def numpy_logits(network, batch, memory):
    """The recurrent policy, one step at a time, with its state zeroed at each episode's start."""

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    (hidden, project) = network.body.layers
    [readout] = network.readout.layers
    inputs = np.tanh(batch.obs @ hidden.dense.weight + hidden.dense.bias) @ project.weight + project.bias
    h = c = np.zeros((2, 2))
    outputs = []
    for x, time in zip(inputs, batch.time, strict=True):
        h = h * (time > 0)[:, None]
        c = c * (time > 0)[:, None]
        if memory == "gru":
            (xr, xk, xn) = np.split(x, 3, 1)
            (r, k, n) = np.split(h @ network.cell.recurrent, 3, 1)
            h = sigmoid(xk + k) * h + (1 - sigmoid(xk + k)) * np.tanh(xn + sigmoid(xr + r) * n)
        else:
            i, f, g, o = np.split(x + h @ network.cell.recurrent, 4, 1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        outputs.append(h @ readout.weight + readout.bias)
    return np.concatenate(outputs)


@pytest.mark.parametrize(
    ("space", "family"), [(spaces.Discrete(3), numpy_trpo.Softmax), (box(shape=(2,)), numpy_trpo.Normal)]
)
def test_both_products_equal_the_dense_fisher_matrix(space, family):
    algorithm, state, batch = problem(space)
    networks = state.model.networks
    params = jax.tree.leaves([networks["policy"], networks["heads"]])
    dense = numpy_trpo.dense_fisher(family(params, batch.obs.reshape(-1, 3)))
    # The model lists log σ first, and the reference last.
    dense = np.roll(dense, sum(leaf.size for leaf in jax.tree.leaves(networks["heads"])), (0, 1))
    for matrix in both_products_as_matrices(algorithm, state, batch):
        np.testing.assert_allclose(matrix, dense, atol=1e-10)


def test_they_do_so_with_trpo_s_default_layers_and_distribution():
    algorithm, state, batch = problem(box(-1, 1, (2,)), activation="relu", layer_norm=True, distribution="auto")
    networks = state.model.networks
    vector, unravel = ravel_pytree(networks["policy"])

    def means(at):
        hidden, last = jax.device_get(unravel(at)).body.layers
        x = batch.obs.reshape(-1, 3) @ hidden.dense.weight + hidden.dense.bias
        (gain, bias) = hidden.norm
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias
        return np.maximum(x, 0) @ last.weight + last.bias

    # Squashing is one to one, so the Fisher matrix is that of the Gaussian beneath.
    scaled = jacobian_of(means, vector) / np.exp(networks["heads"][0].log_std)[:, None]
    dense = scipy.linalg.block_diag(2 * np.eye(2), np.mean([j.T @ j for j in scaled], 0))
    for matrix in both_products_as_matrices(algorithm, state, batch):
        np.testing.assert_allclose(matrix, dense, atol=1e-7)


@pytest.mark.parametrize("memory", ["gru", further("lstm")])
def test_with_memory_they_run_through_time_and_stop_at_episode_starts(memory):
    algorithm, state, batch = problem(spaces.Discrete(3), memory=memory, memory_size=2)
    assert (batch.time[1:] == 0).any() and batch.time.max() >= 2
    vector, unravel = ravel_pytree(state.model.networks["policy"])

    def logits(at):
        return numpy_logits(jax.device_get(unravel(at)), batch, memory)

    jacobian = jacobian_of(logits, vector)
    p = np.exp(logits(vector)) / np.exp(logits(vector)).sum(1, keepdims=True)
    dense = np.mean([j.T @ (np.diag(row) - np.outer(row, row)) @ j for j, row in zip(jacobian, p, strict=True)], 0)
    for matrix in both_products_as_matrices(algorithm, state, batch):
        np.testing.assert_allclose(matrix, dense, atol=1e-8)


def test_a_fraction_is_the_fisher_matrix_of_that_many_real_rows():
    algorithm, state, batch = problem(spaces.Discrete(3))
    valid = np.arange(14).reshape(7, 2) < 8
    objective, _ = objective_of(algorithm, state, batch.replace(valid=valid))
    rows = optim.NaturalStep(fisher_fraction=0.5)._fisher_sample(objective, jax.random.key(0)).data.rows.batch
    chosen = {tuple(row) for row in np.asarray(rows.obs)[np.asarray(rows.valid)]}
    assert len(chosen) == 4 and chosen < {tuple(row) for row in batch.obs[valid]}


def test_flattening_then_unflattening_the_parameters_changes_nothing():
    model = problem(box(shape=(2,)), memory="gru")[1].model
    vector, unravel = ravel_pytree(model.parameters(["policy"]))
    assert same_bits(model.with_parameters(unravel(vector)), model)
