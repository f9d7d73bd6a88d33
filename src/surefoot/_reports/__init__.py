"""Comparing runs: a table, figures, and a page that holds both."""

from surefoot._reports.comparison import Comparison, Group, compare
from surefoot._reports.picture import plot

__all__ = ["Comparison", "Group", "compare", "plot"]
