"""Keep the mean of info["cost"] under a limit, with a Lagrange multiplier that adapts once per update."""

import equinox as eqx
import jax.numpy as jnp
from jax_environment import Reach

import surefoot
from surefoot import Algorithm, Phase, optim, recipes, returns, terms


class CostLimit(eqx.Module):
    limit: float
    rate: float = 0.1

    def initial_state(self):
        return 0.0

    def prepare(self, s):  # runs on the whole batch in time order, before any rule shuffles it
        steps = returns.Steps(s.info["cost"], s.batch.terminated, s.batch.truncated, gamma=0.5, valid=s.batch.valid)
        cost_to_go = returns.monte_carlo_q(steps)
        return cost_to_go - s.mean(cost_to_go)

    def __call__(self, s, multiplier, cost_advantage):
        return multiplier * s.mean(s.ratio * cost_advantage), {"multiplier": multiplier}

    def adapt(self, s, multiplier):
        excess = jnp.minimum(s.mean(s.info["cost"]) / self.limit - 1, 1)  # capped, so that it does not overshoot
        return jnp.maximum(multiplier + self.rate * excess, 0)


if __name__ == "__main__":
    policy = Phase("policy", [terms.Surrogate(), CostLimit(0.1)], optim.NaturalStep(0.01))
    algorithm = Algorithm([policy, recipes.critic_phase(critic_epochs=2)], gamma=0.9)
    run = surefoot.train(algorithm, Reach(), steps=90_000, info_keys=["cost"], critic_hidden=[32])
    print({key: run.metrics[-1][key] for key in ("episode/return", "info/cost", "policy/multiplier")})
