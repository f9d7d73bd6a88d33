"""Your own Equinox network, for one row of features, as the policy and as the critic."""

import tempfile

import equinox as eqx
import jax

import surefoot


class Residual(eqx.Module):
    direct: eqx.nn.Linear
    correction: eqx.nn.MLP

    def __init__(self, inputs, outputs, key):
        first, second = jax.random.split(key)
        self.direct = eqx.nn.Linear(inputs, outputs, key=first)
        self.correction = eqx.nn.MLP(inputs, outputs, 32, 1, jax.nn.gelu, key=second)

    def __call__(self, features):
        return 0.1 * self.direct(features) + self.correction(features)


if __name__ == "__main__":
    networks = {"policy_network": Residual, "critic_network": Residual}
    with tempfile.TemporaryDirectory() as folder:
        # So small a critic learns slowly, and a higher λ leans on it less.
        surefoot.train("trpo", "CartPole-v1", steps=10_000, gae_lambda=0.95, out=folder, **networks)
        policy = surefoot.load(folder, **networks)  # a folder never imports code, so name it again
    print({"episode/return": surefoot.evaluate(policy, "CartPole-v1").mean})
