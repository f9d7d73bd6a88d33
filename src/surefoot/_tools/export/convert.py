import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array

from surefoot._tools.export.signature import Signature
from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra

# The newest that ONNX Runtime 1.20 reads.
_OPSET, _IR_VERSION = 21, 10


def to_onnx(signature: Signature) -> Any:
    types = [leaf.space.dtype for leaf in signature.actions.leaves]
    whole = [index for index, dtype in enumerate(types) if dtype.kind != "f"]

    def act(*row: Array) -> list[Array]:
        outputs, status = signature.act_or_nan(*row)
        outputs = [x.astype(np.int32) if index in whole else x for index, x in enumerate(outputs)]
        return outputs + [jnp.full(outputs[index].shape, status, np.int32) for index in whole]

    shapes = list(signature.inputs.values())
    model = converted(jax.vmap(traced(act, shapes)), [("batch", *shape) for shape in shapes], opset=_OPSET)
    _fail_by_status(model.graph, whole)
    name_ends(model.graph, signature.inputs, signature.outputs, types)
    drop_unused_weights(model.graph)
    model.ir_version = _IR_VERSION
    return model


def _fail_by_status(graph: Any, whole: list[int]) -> None:
    """An integer has no NaN. So its status, which is among the last outputs, indexes a table that has only entry 0."""
    if not whole:
        return
    onnx = import_extra("onnx", "export", "Export")
    graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int32), "only_ok"))
    for index, status in zip(whole, graph.output[-len(whole) :], strict=True):
        action, cause = graph.output[index], f"Action {index} is refused: a reading is bad, or no action is legal"
        graph.node.append(onnx.helper.make_node("Gather", ["only_ok", status.name], [f"zero_{index}"], cause))
        graph.node.append(onnx.helper.make_node("Add", [action.name, f"zero_{index}"], [f"checked_{index}"]))
        action.name = f"checked_{index}"
    del graph.output[-len(whole) :]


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


def name_ends(graph: Any, inputs: Collection[str], outputs: list[str], action_types: list[Any]) -> None:
    """New inputs and outputs, joined on by a node each, so that no name inside has to change."""
    helper, nodes = import_extra("onnx", "export", "Export").helper, list(graph.node)
    before = [helper.make_node("Identity", [n], [end.name]) for n, end in zip(inputs, graph.input, strict=True)]
    for name, end in zip(inputs, graph.input, strict=True):
        end.name = name
    dtypes = [*action_types, *[np.dtype(np.float32)] * (len(outputs) - len(action_types))]
    for name, end, dtype in zip(outputs, graph.output, dtypes, strict=True):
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
