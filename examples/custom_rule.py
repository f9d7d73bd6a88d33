"""A new step rule: steepest descent, backtracked until the KL limit holds. It takes any list of terms."""

import equinox as eqx
import jax

import surefoot
from surefoot import Algorithm, Phase, optim, recipes, terms


class LimitedDescent(eqx.Module):
    max_kl: float
    limits_kl = True  # so that nothing else in an update, such as the normaliser, takes the policy past it

    def init(self, params):
        return None  # nothing to keep between updates

    def step(self, objective, params, state, key):
        before = objective.outputs(params)

        def evaluate(trial):
            return objective.loss(trial), objective.divergence(before, objective.outputs(trial))

        downhill = jax.tree.map(lambda gradient: -10 * gradient, jax.grad(objective.loss)(params))
        found = optim.line_search(evaluate, params, downhill, max_kl=self.max_kl, search=optim.LineSearch(shrink=0.5))
        return found.params, state, {"accepted": found.accepted, "step_fraction": found.fraction}


if __name__ == "__main__":
    policy = Phase("policy", [terms.Surrogate(), terms.Entropy(0.01)], LimitedDescent(0.02))
    run = surefoot.train(Algorithm([policy, recipes.critic_phase(critic_epochs=2)]), "CartPole-v1", steps=10_000)
    print({key: run.metrics[-1][key] for key in ("episode/return", "policy/kl")})
