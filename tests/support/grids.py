"""Grids, of which `make test` runs the main cases and `make test-long` the rest.

Each distinct update takes seconds to compile, and that is most of the suite's time.
"""

import pytest


def further(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def mainly(main, cases):
    """Those of the `cases` that are not in `main` are further ones."""
    assert set(main) <= set(cases)
    return [case if case in main else further(case) for case in cases]
