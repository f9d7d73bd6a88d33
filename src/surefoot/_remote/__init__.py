"""Running functions in other processes: on this machine, or on a Ray cluster. Nothing here knows about RL."""
