"""Grids of recipes, of which `make test` runs the main ones and `make test-long` the rest."""

import pytest

# Each differs from trpo or ppo in one part, which has tests of its own.
VARIANTS = ("npg", "ppo-penalty", "ppo-lbfgs", "a2c", "ppo-replay")


def by_recipe(cases):
    """Each case starts with a recipe's name."""
    return [pytest.param(*case, marks=[pytest.mark.long] * (case[0] in VARIANTS)) for case in cases]
