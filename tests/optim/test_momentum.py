"""`MomentumStep`, against dense matrices."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot import optim


@dataclasses.dataclass
class LeastSquares:
    """A linear model, whose divergence is half the mean squared change of its outputs."""

    inputs: jax.Array
    targets: jax.Array
    piece_rows = 1

    def loss(self, params):
        return ((self.outputs(params) - self.targets) ** 2).mean()

    def outputs(self, params):
        return self.inputs @ params

    def divergence(self, old, new):
        return ((new - old) ** 2).mean() / 2

    def windowed(self, length=None):
        return self

    @property
    def real(self):
        return jnp.ones(len(self.targets), bool)

    def take(self, pieces, keep):
        return LeastSquares(self.inputs[pieces], self.targets[pieces])


def test_each_step_is_the_natural_direction_of_the_running_mean_within_the_limit():
    rng = np.random.default_rng(0)
    rule = optim.MomentumStep(max_kl=1e-3, damping=0.5, momentum=0.6)
    step = jax.jit(lambda inputs, targets, *rest: rule.step(LeastSquares(inputs, targets), *rest, jax.random.key(0)))
    params = np.zeros(4)
    state = rule.init(np.zeros(4, np.float32))
    mean = np.zeros(4)
    for _ in range(10):
        inputs = rng.normal(size=(30, 4)) * [1, 2, 0.5, 3]
        targets = inputs @ [3, -2, 1, 2] + rng.normal(size=30)
        gradient = 2 * inputs.T @ (inputs @ params - targets) / 30
        mean = 0.6 * mean + gradient / np.linalg.norm(gradient)
        damped = inputs.T @ inputs / 30 + 0.5 * np.eye(4)
        direction = np.linalg.solve(damped, mean)
        wanted = params - np.sqrt(2e-3 / (direction @ damped @ direction)) * direction
        params, state, metrics = step(inputs, targets, params, state)
        assert_allclose(params, wanted, atol=1e-5)
        assert metrics["kl"] <= 1e-3 and metrics["gradient_norm"] == pytest.approx(np.linalg.norm(gradient), rel=1e-4)
