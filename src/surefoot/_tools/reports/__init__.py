"""Comparing runs: a table, figures, and a page that holds both."""
