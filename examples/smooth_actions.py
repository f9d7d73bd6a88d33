"""Add a term to a built-in recipe, which keeps all of its settings. `terms.Smoothness` is this one, built in."""

from jax_environment import Reach

import surefoot


def smoothness(s: surefoot.Signals):
    change = s.mean(((s.next.distribution.mode() - s.distribution.mode()) ** 2).sum(-1))
    return 10 * change, {"change": change}


if __name__ == "__main__":
    run = surefoot.train("trpo", Reach(), steps=20_000, gamma=0.9, critic_hidden=[32], extra_terms=[smoothness])
    print({key: run.metrics[-1][key] for key in ("episode/return", "policy/change")})
