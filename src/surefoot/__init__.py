"""Trust-region policy optimisation for reinforcement learning."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, because importing JAX would make `--help` slow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
