"""Comparing runs: a table, figures, and a page that holds both."""

from surefoot._tools.reports.comparison import Comparison, Group, compare
from surefoot._tools.reports.picture import plot

__all__ = ["Comparison", "Group", "compare", "plot"]
