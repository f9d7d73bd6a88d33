"""A guarded controller as an FMU for co-simulation under FMI 2, with its sources."""

import io
import re
import tempfile
import zipfile
from importlib import resources
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._files.outputs import signature
from surefoot._tools.export.c_check import check_controller_c
from surefoot._tools.export.c_controller import controller_to_c
from surefoot._tools.export.compiler import compile_in, find_compiler
from surefoot._tools.export.tick import MEANINGS, Tick
from surefoot._tools.export.verdict import verdict_lines
from surefoot._version import __version__
from surefoot._workflows.evaluation.verdicts import Verdict
from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra

# The exported C is named for this inside an FMU, whatever the FMU is called.
_STEM = "controller"
# An importer that steps all parts together passes a command on one step late. So the FMU asks for steps this much
# shorter than a tick, which makes that delay a fiftieth of the one that holding a command causes anyway.
_STEPS_A_TICK = 100
_UNIT_IN_NAME = re.compile(r"\[([^\[\]]+)\](?:_setpoint)?$")
_MAIN = """\
/* This file has what is particular to this controller. The rest of the FMU is the same for all. */

/* Linked into a program, its functions carry the model's name. In a shared library they must not: define
 * FMI2_OVERRIDE_FUNCTION_PREFIX for that. Under CMake it is known without. */
#if !defined(FMI2_OVERRIDE_FUNCTION_PREFIX) && !defined({model}_EXPORTS) && !defined(FMI2_FUNCTION_PREFIX)
#define FMI2_FUNCTION_PREFIX {model}_
#endif
#include "fmi2Functions.h"

/* FMPy's copy of that header ignores the prefix, which is right only for code that is compiled for a library. */
#if defined(FMI2_FUNCTION_PREFIX) && !defined(fmi2Paste) && (!defined(__PIC__) || defined(__PIE__))
#undef fmi2FullName
#define fmi2FullName(name) {model}_##name
#endif

#define controller_act {model}_controller_act
#define controller_take_over {model}_controller_take_over
#define controller_self_test {model}_controller_self_test
#include "controller.c"

#define FMU_GUID "{guid}"
#define FMU_READINGS {readings}
#define FMU_COMMANDS {commands}
#define FMU_STARTS {{{starts}}}
#include "fmi2_controller.c"
"""


class _Variable(NamedTuple):
    name: str
    causality: str
    description: str
    start: float | int
    """Its type is the variable's."""
    bounds: tuple[float, float] | None = None
    unit: str | None = None


def to_fmu(tick: Tick, model: str, verdict: Verdict | None) -> bytes:
    """Give the archive, with a binary for this machine."""
    fmpy = import_extra("fmpy", "fmu", "Export to an FMU")
    spec, _, digest = tick.deployment
    variables = _variables(spec)
    compiler = find_compiler()
    if compiler is None:
        raise IncompatibleError(
            "An FMU needs a binary, and there is no C compiler here. Install one, or name it in CC."
        )
    code = controller_to_c(tick, _STEM, verdict)
    check_controller_c(code)
    guid = f"surefoot-{digest}"
    starts = ", ".join(repr(each.start) for each in variables)
    main = _MAIN.format(model=model, guid=guid, starts=starts, readings=len(spec.columns), commands=len(tick.commands))
    sources = {
        "all.c": main,
        f"{_STEM}.c": code.source,
        f"{_STEM}.h": code.header,
        "fmi2_controller.c": resources.files(__package__).joinpath("fmi2_controller.c").read_text(),
    }
    library = model + fmpy.sharedLibraryExtension
    headers = Path(str(fmpy.__file__)).with_name("c-code")
    options = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-DFMI2_OVERRIDE_FUNCTION_PREFIX", f"-I{headers}"]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as folder:
        archive.comment = signature(".fmu").encode()
        archive.writestr("modelDescription.xml", _description(variables, spec.dt, model, guid, verdict))
        for name, text in sources.items():
            archive.writestr(f"sources/{name}", text)
        compile_in(Path(folder), compiler, sources, *options, "all.c", "-o", library)
        archive.write(Path(folder, library), f"binaries/{fmpy.platform}/{library}")
    return content.getvalue()


def _variables(spec: ControllerSpec) -> list[_Variable]:
    """Give them in the order of their value references."""
    variables = []
    for name, signal in spec.scalars.items():
        description = "A reading" if name == signal.name else "A set point"
        variables.append(_Variable(name, "input", description, float(signal.centre), unit=_unit_in(name)))
    columns = iter(spec.columns[len(variables) :])
    for each in spec.previews:
        for tick in range(1, each.ticks + 1):
            description = f"What is coming at tick {tick} from now"
            variables.append(_Variable(next(columns), "input", description, each.centre, unit=_unit_in(each.name)))
    commands = []
    for name, low, high, rest in zip(spec.input_names, spec.guard.low, spec.guard.high, spec.guard.rest, strict=True):
        commands.append(_Variable(name, "output", "A command", float(rest), (float(low), float(high)), _unit_in(name)))
    variables += commands
    variables.append(_Variable("status", "output", " ".join(f"{x.value}: {text}" for x, text in MEANINGS.items()), 0))
    description = "When it turns from 0 to 1, the next tick starts without a bump from the commands that are applied"
    variables.append(_Variable("takes_over", "parameter", description, 0))
    for command in commands:
        description = "The command that it takes over from"
        variables.append(
            _Variable(f"{command.name}_applied", "parameter", description, command.start, unit=command.unit)
        )
    names = [each.name for each in variables]
    for name in names:
        if names.count(name) > 1 or not name.isprintable() or not name:
            raise IncompatibleError(
                f"An FMU cannot have the variable {name!r}: it is there twice, or is not printable."
            )
    return variables


def _unit_in(name: str) -> str | None:
    """A signal has no unit but the one that its name ends with, as in `T [°C]`."""
    found = _UNIT_IN_NAME.search(name)
    return (found[1].strip() or None) if found else None


def _description(variables: list[_Variable], dt: float, model: str, guid: str, verdict: Verdict | None) -> bytes:
    tool = f"Surefoot {__version__}"
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=model, guid=guid, generationTool=tool)
    summary = f"A controller that takes a tick every {float(dt)!r}."
    root.set("description", "\n".join([summary, *verdict_lines(verdict)]))
    abilities = {"canHandleVariableCommunicationStepSize": "true", "canNotUseMemoryManagementFunctions": "true"}
    simulation = SubElement(root, "CoSimulation", abilities, modelIdentifier=model)
    SubElement(SubElement(simulation, "SourceFiles"), "File", name="all.c")
    units = dict.fromkeys(each.unit for each in variables if each.unit)
    if units:
        SubElement(root, "UnitDefinitions").extend([Element("Unit", name=unit) for unit in units])
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(float(dt) / _STEPS_A_TICK))
    SubElement(root, "ModelVariables").extend([_element(each, place) for place, each in enumerate(variables)])
    outputs = SubElement(SubElement(root, "ModelStructure"), "Outputs")
    for index, variable in enumerate(variables, 1):
        if variable.causality == "output":
            SubElement(outputs, "Unknown", index=str(index), dependencies="")
    indent(root)
    return tostring(root, "UTF-8", xml_declaration=True)


def _element(variable: _Variable, reference: int) -> Element:
    is_whole = isinstance(variable.start, int)
    element = Element("ScalarVariable", name=variable.name, valueReference=str(reference))
    element.set("description", variable.description)
    element.set("causality", variable.causality)
    if variable.causality == "parameter":
        element.set("variability", "tunable")
    else:
        element.set("variability", "discrete" if is_whole else "continuous")
    if variable.causality != "input":
        element.set("initial", "exact")
    value = SubElement(element, "Integer" if is_whole else "Real", start=repr(variable.start))
    if variable.unit is not None:
        value.set("unit", variable.unit)
    if variable.bounds is not None:
        # The controller rounds its bounds to single precision, which may lie just outside them.
        low, high = variable.bounds
        value.set("min", repr(min(low, float(np.float32(low)))))
        value.set("max", repr(max(high, float(np.float32(high)))))
    return element
