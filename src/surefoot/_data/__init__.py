"""Data that users have: logs, tables of episodes and Minari datasets."""
