"""Environments that Python steps."""
