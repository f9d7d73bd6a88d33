"""Searching for settings, with Optuna."""

from surefoot._tuning.search import Tuning, tune

__all__ = ["Tuning", "tune"]
