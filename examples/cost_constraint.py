"""Keep the mean of info["cost"] under a limit, with a critic of the cost and a Lagrange multiplier."""

import jax.numpy as jnp
import optax
from jax_environment import Reach

import surefoot
from surefoot import Algorithm, Critic, Phase, optim, recipes, terms


class CostLimit(terms.Term):
    limit: float
    rate: float = 0.1

    def initial_state(self):
        return 0.0

    def prepare(self, s):  # runs on the whole batch, before any rule shuffles it
        return s.advantage_of("cost") - s.mean(s.advantage_of("cost"))

    def __call__(self, s, multiplier, cost_advantage):
        return multiplier * s.mean(s.ratio * cost_advantage), {"multiplier": multiplier}

    def adapt(self, s, multiplier):
        excess = jnp.minimum(s.mean(s.info["cost"]) / self.limit - 1, 1)  # capped, so that it does not overshoot
        return jnp.maximum(multiplier + self.rate * excess, 0)


if __name__ == "__main__":
    policy = Phase("policy", [terms.Surrogate(), CostLimit(0.1)], optim.NaturalStep(0.01))
    cost = Phase(Critic("cost", gamma=0.5), [terms.SquaredError()], optim.Minibatch(optax.adam, 1e-3, epochs=2))
    algorithm = Algorithm([policy, recipes.critic_phase(critic_epochs=2), cost], gamma=0.9)
    run = surefoot.train(algorithm, Reach(), steps=90_000, critic_hidden=[32])
    print({key: run.metrics[-1][key] for key in ("episode/return", "info/cost", "policy/multiplier")})
