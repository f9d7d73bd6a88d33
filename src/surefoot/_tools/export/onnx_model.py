"""A policy or a controller as an ONNX model, which is checked by running it."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.deployment import Deployment
from surefoot._core.arrays import concatenate
from surefoot._core.status import Status
from surefoot._tools.export.arithmetic.graph import Graph
from surefoot._tools.export.arithmetic.operators import INTEGER, REAL
from surefoot._tools.export.arithmetic.tracing import inputs_like, trace
from surefoot._tools.export.check import Runner
from surefoot._tools.export.onnx_writer import LACKING, OnnxWriter
from surefoot._tools.export.self_test import stored_ticks
from surefoot._tools.export.signature import RESERVED_NAMES, Signature
from surefoot._tools.export.tick import check_exportable, memory_layout_of
from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra


class _Versions(NamedTuple):
    opset: int
    ir: int


# These are the newest that ONNX Runtime 1.20 reads.
_USUAL = _Versions(opset=21, ir=10)
_EMBEDDED = _Versions(opset=13, ir=7)
_COMMON_OPERATORS = frozenset(
    """Abs Add And Cast Ceil Concat Div Equal Erf Exp Floor Gather Greater GreaterOrEqual Less LessOrEqual Log MatMul
    Max Min Mul Neg Not Or Pow ReduceMax ReduceMin ReduceSum Reshape Round Sigmoid Slice Sqrt Sub Tanh
    Where""".split()  # noqa: SIM905
)


class Interface(NamedTuple):
    """What a model computes for one row of its batch.

    Attributes:
        inputs: The shape of each input, by its name. If there is a memory, it comes last.
        actions: The type of each action, by its name.
        others: The names of the outputs after the actions. If there is a next memory, it comes first.
        function: It gives the outputs, and a `Status` that is `OK` if they mean something.
    """

    inputs: dict[str, tuple[int, ...]]
    actions: dict[str, np.dtype]
    others: list[str]
    function: Callable[[Sequence[Array]], tuple[list[Array], Array]]


def policy_interface(signature: Signature) -> Interface:
    types = [np.dtype(leaf.space.dtype) for leaf in signature.actions.leaves]
    actions = dict(zip(signature.outputs, types, strict=False))
    others = signature.outputs[len(actions) :]
    return Interface(signature.inputs, actions, others, lambda row: signature.act(signature.arrays, row))


def controller_interface(deployment: Deployment) -> Interface:
    """The memory's last entry counts what the last tick itself left as NaN or infinite. That is no fault."""
    check_exportable(deployment)
    spec, law, _ = deployment
    layout = memory_layout_of(deployment)

    def tick(row: Sequence[Array]) -> tuple[list[Array], Array]:
        *readings, memory = row
        command, state = law.step(layout.unpacked(memory[:-1]), dict(zip(spec.reading_names, readings, strict=True)))
        is_intact = _count_not_finite(memory[:-1]) == memory[-1]
        fault = jnp.where(is_intact, np.int32(Status.OK), np.int32(Status.BAD_MEMORY))
        after = layout.packed(state)
        status = jnp.where(is_intact, law.status(state), float(Status.BAD_MEMORY))
        return [command, jnp.append(after, _count_not_finite(after)), status], fault

    names = [f"obs/{name}" if name in (*RESERVED_NAMES, "status") else name for name in spec.reading_names]
    inputs: dict[str, tuple[int, ...]] = dict(zip(names, spec.reading_shapes.values(), strict=True))
    return Interface(inputs | {"memory": (layout.size + 1,)}, {"action": REAL}, ["next_memory", "status"], tick)


def to_onnx(interface: Interface, is_fixed: bool) -> Any:
    """A fixed model has a batch of exactly one, floats at both ends, and only operators that small toolchains have."""
    onnx = import_extra("onnx", "export", "Export to ONNX")
    versions = _EMBEDDED if is_fixed else _USUAL
    types = {name: REAL if is_fixed else dtype for name, dtype in interface.actions.items()}
    types |= dict.fromkeys(interface.others, REAL)

    def act(row: Sequence[Array]) -> tuple[list[Array], Array]:
        """Where there is no action to give, one of floats is NaN, and the memory stays as it was."""
        outputs, fault = interface.function(row)
        for place, (name, dtype) in enumerate(types.items()):
            if name == "next_memory":
                outputs[place] = jnp.where(fault > 0, row[-1], outputs[place])
            elif name in interface.actions and dtype.kind == "f":
                outputs[place] = jnp.where(fault > 0, np.nan, outputs[place].astype(REAL))
        return outputs, fault

    graph = Graph(most_unrolled=0)
    nodes, row = inputs_like(graph, [np.zeros(shape, REAL) for shape in interface.inputs.values()], [*interface.inputs])
    outputs, fault = trace(graph, act, [row], LACKING)
    writer = OnnxWriter(graph, {node: node.name for node in nodes}, versions.opset, is_fixed)
    writer.write(outputs if all(dtype.kind == "f" for dtype in types.values()) else [*outputs, fault])
    for (name, dtype), elements in zip(types.items(), outputs, strict=True):
        tensor = writer.batch_of(elements)
        if dtype.kind != "f":
            # An integer has no NaN. So the status indexes a table that has only entry 0, and any other fails the run.
            cause = f"{name} is refused: a reading is bad, or no action is legal"
            faults = writer.batch_of(np.broadcast_to(fault, elements.shape))
            zeros = writer.add("Gather", writer.constant(np.zeros(1, INTEGER)), faults, name=cause)
            tensor = writer.add("Add", writer.cast(tensor, INTEGER), zeros)
        writer.cast(tensor, dtype, output=name)
    if is_fixed:
        _check_common(writer.nodes)

    def described(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        return onnx.helper.make_tensor_value_info(name, kind, [1 if is_fixed else "batch", *shape])

    inputs = [described(name, REAL, shape) for name, shape in interface.inputs.items()]
    ends = [described(name, dtype, each.shape) for (name, dtype), each in zip(types.items(), outputs, strict=True)]
    whole = onnx.helper.make_graph(writer.nodes, "policy", inputs, ends, writer.weights)
    opsets = [onnx.helper.make_opsetid("", versions.opset)]
    model = onnx.helper.make_model(whole, opset_imports=opsets, ir_version=versions.ir, producer_name="Surefoot")
    return onnx.shape_inference.infer_shapes(model) if is_fixed else model


def runner_of(model: Any, is_fixed: bool) -> tuple[Runner, str]:
    """Give a function that runs a model, and the name of what it runs under."""
    # ONNX Runtime comes out for a new Python some time after ONNX does.
    if importlib.util.find_spec("onnxruntime") is None:
        session = import_extra("onnx.reference", "export", "Export to ONNX").ReferenceEvaluator(model)
        title = "ONNX's reference evaluator"
    else:
        runtime = import_extra("onnxruntime", "export", "Export to ONNX")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        session = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        title = "ONNX Runtime"

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return session.run(None, feed)

    def row_by_row(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        rows = zip(*feed.values(), strict=True)
        return concatenate([run({name: x[None] for name, x in zip(feed, row, strict=True)}) for row in rows], 0)

    return row_by_row if is_fixed else run, title


def check_against_controller(run: Runner, interface: Interface, deployment: Deployment) -> None:
    stored = stored_ticks(deployment)
    memory = np.zeros((1, *interface.inputs["memory"]), REAL)
    for number, readings in enumerate(stored.readings):
        if number == stored.takes_over_at:
            start = [*stored.commands[0], 1]
            memory = np.zeros_like(memory)
            memory[0, : len(start)] = start
        batch = deployment.spec.unflattened(readings[None]).values()
        command, memory, status = run(dict(zip(interface.inputs, [*batch, memory], strict=True)))
        stored.check(number, command[0], status[0])


def _count_not_finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), 0.0, 1.0).sum()


def _check_common(nodes: Sequence[Any]) -> None:
    rare = sorted({node.op_type for node in nodes} - _COMMON_OPERATORS)
    if rare:
        raise IncompatibleError(
            f"The policy needs {', '.join(rare)}, which few embedded toolchains have. Export it without fixed_batch."
        )
