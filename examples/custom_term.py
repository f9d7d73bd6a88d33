"""A new term of the objective. It works under every step rule, and its weight can be a schedule."""

import optax

import surefoot
from surefoot import Algorithm, Phase, Signals, optim, recipes, terms


class ChiSquare(terms.Term):
    weight: float

    def __call__(self, s: Signals):
        distance = s.mean((s.ratio - 1) ** 2)
        return self.weight * distance, {"chi2": distance}


def chi_square_ppo(weight: float = 1.0) -> Algorithm:
    policy = Phase("policy", [terms.Surrogate(), ChiSquare(weight)], optim.Minibatch(optax.adam, 1e-3))
    return Algorithm([policy, recipes.critic_phase(critic_epochs=2)])


if __name__ == "__main__":
    # Or: surefoot train custom_term:chi_square_ppo CartPole-v1 --weight linear:1,4
    run = surefoot.train(chi_square_ppo, "CartPole-v1", steps=10_000, weight="linear:1,4")
    print({key: run.metrics[-1][key] for key in ("episode/return", "policy/chi2")})
