import numpy as np

_RESAMPLES = 2000


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the first axis, without the lowest and the highest quarter (rounded down)."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(0)


def bootstrap_interval(values: np.ndarray) -> np.ndarray:
    """The two ends of the 95% percentile interval of `interquartile_mean`, from resampling the first axis."""
    draws = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    return np.percentile(interquartile_mean(np.sort(values, axis=0)[draws]), [2.5, 97.5], axis=0)
