import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from surefoot._core.arrays import masked_mean
from surefoot.returns._steps import Series


def advantages(q: ArrayLike, value: ArrayLike) -> Array:
    """The advantage Q − V, from any estimates of the two.

    Args:
        q: Of the action taken, or of all actions along one more axis.
        value: V(s) at each step.

    Returns:
        The differences, in the shape of `q`.
    """
    q, value = jnp.asarray(q), jnp.asarray(value)
    return jax.lax.stop_gradient(q - (value[..., None] if q.ndim > value.ndim else value))


def leave_one_out(returns: ArrayLike, time: ArrayLike, valid: ArrayLike = True) -> Series:
    """A baseline without a critic: the mean return of the other rows at the same time in their episodes.

    Args:
        returns: The return of each row.
        time: The steps since each row's episode began.
        valid: False in rows that are only padding.

    Returns:
        The baseline of each row. It is 0 for a row that has no such peer.
    """
    returns, time, valid = jnp.broadcast_arrays(jnp.asarray(returns) * 1.0, jnp.asarray(time), jnp.asarray(valid))
    own = jnp.where(valid, returns, 0)
    group = jnp.unique(time, return_inverse=True, size=time.size)[1].reshape(time.shape)
    total, count = (jnp.zeros(time.size, own.dtype).at[group].add(x)[group] for x in (own, valid * 1.0))
    return jax.lax.stop_gradient(jnp.where(valid & (count > 1), (total - own) / jnp.maximum(count - 1, 1), 0))


def standardize(values: ArrayLike, valid: ArrayLike = True) -> Series:
    """Shift and scale values to a mean of 0 and a standard deviation of 1.

    Args:
        values: An array of any shape.
        valid: Which of them count.

    Returns:
        The standardised values. Those that do not count are 0, and so are all of them if they were equal.
    """
    values, valid = jnp.broadcast_arrays(jnp.asarray(values) * 1.0, jnp.asarray(valid, bool))
    # Subtracting one of the values makes equal values exactly 0, where their mean might be off by a bit.
    shifted = jnp.where(valid, values - values.ravel()[valid.argmax()], 0)
    # Dividing by the largest keeps the squares from overflowing.
    largest = jnp.abs(shifted).max()
    scaled = shifted / jnp.where(largest > 0, largest, 1)
    centred = jnp.where(valid, scaled - masked_mean(scaled, valid), 0)
    deviation = jnp.sqrt(masked_mean(centred**2, valid))
    return jax.lax.stop_gradient(centred / jnp.where(deviation > 0, deviation, 1))
