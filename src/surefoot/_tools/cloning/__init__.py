"""Behaviour cloning."""

from surefoot._tools.cloning.clone import Clone, clone

__all__ = ["Clone", "clone"]
