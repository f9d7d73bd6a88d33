"""Playing a controller in each form that it can take. Each player gives a row of commands and the status for a tick."""

import ctypes
import subprocess
from typing import NamedTuple

import fmpy
import numpy as np
import onnx

from surefoot._control.controllers.controller import bound_to
from surefoot._control.controllers.guard import Guard
from surefoot._control.controllers.spec import ControllerSpec, Signal
from surefoot._tools.export.onnx_model import runner_of

from support.structured_text import function_block

STRICT = ("-pedantic-errors", "-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Werror")


class Script(NamedTuple):
    readings: np.ndarray
    """It has a row for each tick, in the order of the spec's readings."""
    take_overs: dict
    """Before each of these ticks, the controller takes over from the command that is given."""


def bound(controller, outputs=("y",), inputs=("u",), reach=1e3, **guard):
    """Bind it to a task that tracks its first output, and whose inputs run from `-reach` to `reach`."""
    far = np.full(len(inputs), reach)
    zeros = np.zeros(len(inputs))
    signals = tuple(Signal(name, 0.0, 1.0) for name in outputs), tuple(Signal(x, 0.0, 2 * reach) for x in inputs)
    spec = ControllerSpec(0.1, signals[0], outputs[:1], signals[1], Guard.of(-far, far, zeros, zeros, **guard), 0)
    return bound_to(controller, spec)


def in_python(controller, names, script):
    rows = []
    memory = None
    for tick, readings in enumerate(script.readings):
        if tick in script.take_overs:
            memory = controller.take_over(script.take_overs[tick])
        command, memory = controller.act(dict(zip(names, readings, strict=True)), memory)
        rows.append([*command, controller.status(memory)])
    return np.array(rows)


def library_of(source, *options):
    path = source.with_name(f"{source.stem}{''.join(options)}.so")
    # It is linked without the options, since -ffast-math would change the arithmetic of the whole process.
    subprocess.run(["cc", "-std=c99", *STRICT, *options, "-fPIC", "-c", source, "-o", f"{path}.o"], check=True)
    subprocess.run(["cc", "-shared", f"{path}.o", "-o", path, "-lm"], check=True)
    return ctypes.CDLL(str(path))


def in_c(source, inputs, script, options=("-O1",)):
    library = library_of(source, *options)
    act, take_over, self_test = (library[f"{source.stem}_{name}"] for name in ("act", "take_over", "self_test"))
    assert self_test() == 0
    rows = []
    state = np.zeros(10_000, np.float32)
    command = np.zeros(inputs, np.float32)
    for tick, readings in enumerate(script.readings):
        if tick in script.take_overs:
            assert take_over(np.float32(script.take_overs[tick]).ctypes, state.ctypes) == 0
        status = act(readings.ctypes, state.ctypes, command.ctypes)
        rows.append([*command, status])
    return np.array(rows)


def in_structured_text(path, inputs, script):
    block = function_block(path.read_text())
    rows = []
    with np.errstate(all="ignore"):
        for tick, readings in enumerate(script.readings):
            rows.append(block(*readings, tick in script.take_overs, *script.take_overs.get(tick, np.zeros(inputs))))
    return np.array(rows, float)


def in_fmu(folder, dt, script, steps_a_tick=1):
    """The importer's clock adds up its steps, so it drifts."""
    description = fmpy.read_model_description(folder, validate=False)
    places = {kind: [] for kind in ("input", "output", "parameter")}
    for variable in description.modelVariables:
        places[variable.causality].append(variable.valueReference)
    (*commands, status) = places["output"]
    (takes_over, *applied) = places["parameter"]
    model = fmpy.instantiate_fmu(str(folder), description, "CoSimulation")
    model.setupExperiment(startTime=7.0)
    model.enterInitializationMode()
    model.exitInitializationMode()
    rows = []
    time = 7.0
    for tick, readings in enumerate(script.readings):
        if tick in script.take_overs:
            model.setInteger([takes_over], [0])
            model.setInteger([takes_over], [1])
            model.setReal(applied, script.take_overs[tick])
        model.setReal(places["input"], readings)
        for _ in range(steps_a_tick):
            model.doStep(time, dt / steps_a_tick)
            time += dt / steps_a_tick
        rows.append(model.getReal(commands) + model.getInteger([status]))
    model.freeInstance()
    return np.array(rows)


def in_onnx(path, script):
    model = onnx.load(path)
    run, _ = runner_of(model, is_fixed=False)
    names = [each.name for each in model.graph.input]
    rows = []
    memory = np.zeros((1, model.graph.input[-1].type.tensor_type.shape.dim[1].dim_value), np.float32)
    for tick, readings in enumerate(script.readings):
        if tick in script.take_overs:
            start = [*script.take_overs[tick], 1]
            memory = np.zeros_like(memory)
            memory[0, : len(start)] = start
        command, memory, status = run(dict(zip(names, [*(np.asarray(x)[None] for x in readings), memory], strict=True)))
        rows.append([*command[0], *status])
    return np.array(rows)
