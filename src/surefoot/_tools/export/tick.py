"""One tick of a guarded controller as a graph. Its C, its Structured Text and its FMU are all written from this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.deployment import Deployment
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._core.status import Status
from surefoot._tools.export.arithmetic.counting import Operations, count_operations
from surefoot._tools.export.arithmetic.evaluation import Evaluator
from surefoot._tools.export.arithmetic.graph import Elements, Graph, Node
from surefoot._tools.export.arithmetic.operators import REAL
from surefoot._tools.export.arithmetic.program import Program, Variable
from surefoot._tools.export.arithmetic.schedule import MOST_UNROLLED, port, schedule
from surefoot._tools.export.arithmetic.tracing import inputs_like, named_constants, trace
from surefoot._tools.export.memory import MemoryLayout
from surefoot.errors import IncompatibleError

MEANINGS = {
    Status.OK: "All is normal.",
    Status.BAD_OBSERVATION: "A reading is NaN or infinite, so the last command is held.",
    Status.BAD_MEMORY: "NaN or infinity was written over the state, so this is the safe command. Set it to zeros.",
    Status.SAFE_COMMAND: "Readings have stayed bad, so this is the safe command.",
    Status.OUT_OF_RANGE: "A reading left the range of training, so the base acts alone.",
    Status.OSCILLATING: "The loop swung more than in training, so the base acts alone.",
    Status.TRACKING_POORLY: "The error was larger than in training, or a reading stuck, so the base acts alone.",
}
CALLS_PYTHON = "Its base calls out to Python, so it cannot be exported. Write that with jax.numpy."
# A move of fewer steps of a float than this is rounded by over a tenth.
_LEAST_STEPS_OF_A_MOVE = 5


class Field(NamedTuple):
    """One array of the state."""

    port: Variable
    before: Node
    after: Elements


class Tick:
    """The traced tick, and the ports through which its program meets the caller.

    Attributes:
        readings: There is a port for each of the spec's readings, in their order.
        commands: There is a port for each of the spec's inputs, in their order.
        fields: These are the arrays of the state. It starts as zeros.
        applied: This field holds the last command. A take-over sets it, and sets `bumpless` to 1.
        status: This field holds the status of the last tick.
    """

    def __init__(self, deployment: Deployment) -> None:
        check_exportable(deployment)
        spec, law, _ = deployment
        self.deployment = deployment
        # The guard and a PID repeat forty lines for each input, so with many inputs they are shorter as loops.
        self.graph = Graph(MOST_UNROLLED - 1 if len(spec.inputs) == MOST_UNROLLED else MOST_UNROLLED)
        layout = memory_layout_of(deployment)
        arrays, others = eqx.partition(law, eqx.is_array)

        def tick(arrays: PyTree, fields: list[Array], readings: dict[str, Array]) -> tuple[Array, list[Array]]:
            command, state = eqx.combine(arrays, others).step(layout.state_of(fields), readings)
            return command, layout.fields_of(state)

        names = spec.reading_names
        self._reading_nodes, readings = inputs_like(
            self.graph, [np.zeros(x, REAL) for x in spec.reading_shapes.values()], names
        )
        field_nodes, fields = inputs_like(self.graph, layout.zeros, layout.names)
        arguments = (named_constants(self.graph, arrays), fields, dict(zip(names, readings, strict=True)))
        self._command, after = trace(self.graph, tick, arguments)

        self.readings = [port(name, REAL, node.size) for name, node in zip(names, self._reading_nodes, strict=True)]
        self.commands = [port(name, REAL, 1) for name in spec.input_names]
        self.fields = [
            Field(port(node.name, node.dtype, node.size), node, elements.reshape(-1))
            for node, elements in zip(field_nodes, after, strict=True)
            if node.size
        ]
        # The guard's memory comes first, in the order of its keys.
        of_guard = dict(zip(sorted(law.start(law.guard.rest)["guard"]), self.fields, strict=False))
        self.applied = of_guard["applied"]
        self.bumpless = of_guard["bumpless"]
        self.status = of_guard["status"]
        self._evaluate = Evaluator(self.graph, self._outputs)
        for field in self.fields:
            self._name_next_value(field)

    @property
    def operations(self) -> Operations:
        return count_operations(self.graph, self._outputs)

    def program(self) -> Program:
        """Its stores write the state, and then the commands."""
        inputs = dict(zip(self._reading_nodes, self.readings, strict=True))
        inputs |= {field.before: field.port for field in self.fields}
        ports = [*(field.port for field in self.fields), *self.commands]
        return schedule(self.graph, inputs, list(zip(ports, self._outputs, strict=True)))

    def play(self, readings: Sequence[Any], state: dict[Node, Any]) -> tuple[np.ndarray, dict[Node, Any]]:
        """Take the tick with NumPy. Give the command and the next state, in which a missing field counts as zeros."""
        zeros = {field.before: np.zeros(field.before.size) for field in self.fields}
        inputs = zeros | state | dict(zip(self._reading_nodes, readings, strict=True))
        outputs = self._evaluate(inputs)
        return np.concatenate(outputs[len(zeros) :]), dict(zip(zeros, outputs, strict=False))

    def _name_next_value(self, field: Field) -> None:
        """The guard chooses between a field's next value and the one it has. That value gets a name."""
        name = f"next_{field.port.name}"
        proposed = field.after.copy()
        for node, mask in self.graph.owners(field.after):
            if node.operator == "select":
                proposed[mask] = node.operands[1][field.after[mask] - node.first]
        if field.before.size > self.graph.most_unrolled:
            self.graph.name(field.after, name)
        self.graph.name(proposed, name)

    @property
    def _outputs(self) -> list[Elements]:
        return [*(field.after for field in self.fields), *self._command.reshape(-1, 1)]


def operations_of(deployment: Deployment) -> Operations:
    """Count the operations of one tick, with its guard. Their `total` is the figure that an export states."""
    return Tick(deployment).operations


def preview_remarks(spec: ControllerSpec) -> dict[str, str]:
    return {each.coming: ", with a value for each coming tick, from the next one on" for each in spec.previews}


def memory_layout_of(deployment: Deployment) -> MemoryLayout:
    return MemoryLayout(deployment.law.start(deployment.law.guard.rest))


def check_exportable(deployment: Deployment) -> None:
    spec, law, _ = deployment
    if not law.is_compiled:
        raise IncompatibleError(CALLS_PYTHON)
    guard = law.guard
    if guard.most_move is None:
        return
    steps = np.spacing(np.maximum(abs(guard.low), abs(guard.high)).astype(REAL))
    for name, move, step in zip(spec.input_names, guard.most_move, steps, strict=True):
        if move < _LEAST_STEPS_OF_A_MOVE * step:
            raise IncompatibleError(
                f"{name} may move {move:g} in a tick, and single precision has steps of {step:g} at its bounds, so "
                "its rate limit cannot be kept. Choose a longer dt, or measure it from a zero nearer to its bounds."
            )
