"""A plant, and the ways in which it is simulated."""
