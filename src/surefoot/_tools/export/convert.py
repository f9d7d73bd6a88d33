import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from surefoot._tools.export.signature import Signature
from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra


def to_onnx(signature: Signature) -> bytes:
    shapes = list(signature.inputs.values())
    model = converted(jax.vmap(traced(signature.act, shapes)), [("batch", *shape) for shape in shapes])
    name_ends(model.graph, signature, [leaf.space.dtype for leaf in signature.actions.leaves])
    drop_unused_weights(model.graph)
    return bytes(model.SerializeToString())


def traced(function: Callable[..., Any], shapes: list[tuple[int, ...]]) -> Callable[..., Any]:
    """jax2onnx swaps jax.numpy for stand-ins that fail under vmap. Traced beforehand, it meets only primitives."""
    return jaxpr_as_fun(jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)))


def converted(function: Callable[..., Any], shapes: list[tuple[Any, ...]], **options: Any) -> Any:
    converter = import_extra("jax2onnx", "export", "Export")
    try:
        with _quiet():
            return converter.to_onnx(function, shapes, model_name="policy", **options)
    except Exception as error:
        raise IncompatibleError(f"The policy uses something that jax2onnx cannot convert: {error}") from error


def name_ends(graph: Any, signature: Signature, action_types: list[Any]) -> None:
    """New inputs and outputs, joined on by a node each, so that no name inside has to change."""
    helper, nodes = import_extra("onnx", "export", "Export").helper, list(graph.node)
    before = [
        helper.make_node("Identity", [n], [end.name]) for n, end in zip(signature.inputs, graph.input, strict=True)
    ]
    for name, end in zip(signature.inputs, graph.input, strict=True):
        end.name = name
    dtypes = [*action_types, np.dtype(np.float32)]
    for name, end, dtype in zip(signature.outputs, graph.output, dtypes, strict=False):
        # JAX narrows 64-bit types; the action is given back in the type of its space.
        end.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
        nodes.append(helper.make_node("Cast", [end.name], [name], to=end.type.tensor_type.elem_type))
        end.name = name
    del graph.node[:]
    graph.node.extend(before + nodes)


def drop_unused_weights(graph: Any) -> None:
    """ONNX Runtime would warn of each one, every time that it loads the model."""
    used = set(_inputs_within(graph))
    for weight in [weight for weight in graph.initializer if weight.name not in used]:
        graph.initializer.remove(weight)


def _inputs_within(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs_within(attribute.g)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
