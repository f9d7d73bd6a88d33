"""Soft actor-critic is trpo-q with Adam in place of the trust region."""

import dataclasses

import optax

import surefoot
from surefoot.optim import Minibatch


def sac(learning_rate="piecewise:0.75=1e-3,1=0", **settings):
    algorithm = surefoot.recipes.trpo_q(**settings)
    policy, critics = algorithm.phases
    adam = Minibatch(optax.adam, learning_rate, epochs=4, size=256)
    return dataclasses.replace(algorithm, phases=[dataclasses.replace(policy, rule=adam), critics])


if __name__ == "__main__":
    from jax_environment import Reach

    small = {"replay_batch": 256, "replay_ratio": 32, "critic_hidden": [32], "critic_learning_rate": 0.01}
    run = surefoot.train(sac, Reach(), steps=4000, gamma=0.9, **small)
    print({"return": surefoot.evaluate(run.policy, Reach()).mean})
