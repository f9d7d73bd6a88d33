"""Every setting, typed and documented once. Nothing here imports JAX, so `--help` is quick."""
