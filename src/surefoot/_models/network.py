from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surefoot._core.arrays import Flags, map_rows, select


class Network(eqx.Module):
    """Named features → encoders → body → optional recurrent cell → readout."""

    inputs: tuple[str, ...] = eqx.field(static=True)
    encoders: dict[str, Any]
    body: Any
    cell: Any
    readout: Any

    def unroll(self, features: Callable[[str], Array], start: Flags, memory: Any) -> tuple[Array, Any]:
        """The output of every row, and the memory after every row. `memory` is that before the first."""
        # Recent GPUs would otherwise multiply with 10-bit mantissas.
        with jax.default_matmul_precision("highest"):
            x, after = map_rows(self._embed, {name: features(name) for name in self.inputs}), None
            if self.cell is not None:
                x, after = self._through_time(x, start, memory)
            return map_rows(lambda row: jnp.ravel(self.readout(row)), x), after

    def _embed(self, features: dict[str, Array]) -> Array:
        encoded = (self.encoders[name](x) if name in self.encoders else x for name, x in sorted(features.items()))
        return self.body(jnp.concatenate([x.ravel() for x in encoded]))

    def _through_time(self, inputs: Array, start: Flags, memory: Any) -> tuple[Array, Any]:
        def advance(x: Array, is_start: Array, before: Any) -> tuple[Any, tuple[Array, Any]]:
            output, after = self.cell(x, select(is_start, self.cell.initial_memory(), before))
            return after, (output, after)

        if len(inputs) == 1:  # acting needs no loop, in XLA or in an exported model
            return jax.tree.map(lambda x: x[None], jax.vmap(advance)(inputs[0], start[0], memory)[1])
        return jax.lax.scan(lambda before, row: jax.vmap(advance)(*row, before), memory, (inputs, start))[1]
