"""Playing and assessing any controller."""
