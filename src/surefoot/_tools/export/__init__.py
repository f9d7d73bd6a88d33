"""A policy as one ONNX file or as C, from raw observation to valid action."""

import os
from pathlib import Path

from surefoot._models.policy import Policy, check_policy
from surefoot._runs import outputs
from surefoot._runs.outputs import check_replaceable, write_output
from surefoot._settings.kinds import Flag
from surefoot._tools.export.c_check import check_c
from surefoot._tools.export.c_source import is_as_exported, to_c
from surefoot._tools.export.check import check_onnx
from surefoot._tools.export.convert import to_onnx
from surefoot._tools.export.embedded import check_common, to_fixed_onnx
from surefoot._tools.export.signature import Signature
from surefoot.errors import SettingError


def export(
    policy: Policy, out: str | os.PathLike[str] = "policy.onnx", *, mask: bool | None = None, fixed_batch: bool = False
) -> Path:
    """Write the deterministic policy, once it has been checked against `act`.

    An ONNX file takes float32 batches: `obs` (for a Dict, one per key), then `mask` and `memory` where the policy has
    them. Memory starts at zeros. The outputs are `action`, then `next_memory`. It is checked under ONNX Runtime.

    `motor.c` comes with `motor.h`, which declares `motor_act`, explains its arguments, and gives its flash and RAM. It
    is C99 that allocates nothing and needs only libm. It is checked if there is a C compiler, and otherwise warns.

    What `act` refuses, such as a NaN, gives no action. The C returns a status other than 0 and writes nothing. In ONNX,
    an action of floats is NaN, and one of integers makes the run fail.

    Args:
        policy: As from `train` or `load`.
        out: A file that ends in `.onnx` or `.c`. Only an earlier export is replaced.
        mask: Whether there is a `mask` input. By default there is if training met a mask that was not observed.
        fixed_batch: For embedded toolchains: ONNX for a batch of exactly one, with float32 inputs and outputs, and only
            common operators of opset 13. C is always for one observation.

    Returns:
        The path of the file.
    """
    export_with_notes(policy, out, mask, fixed_batch)
    return Path(out).expanduser()


def export_with_notes(policy: Policy, out: str | os.PathLike[str], mask: bool | None, fixed_batch: bool) -> str:
    """What was checked and saved, in words."""
    check_policy(policy, "export")
    path, fixed_batch = Path(out).expanduser(), Flag().read("fixed_batch", fixed_batch)
    if path.suffix.lower() != ".onnx" and path.suffix != ".c":
        raise SettingError(f"The exported file {path} must end in .onnx or .c.")
    policy._check_play(deterministic=True)
    signature = Signature(policy, mask)
    if path.suffix == ".c":
        return _export_c(policy, signature, path)
    check_replaceable(path)
    model = check_common(to_fixed_onnx(signature)) if fixed_batch else to_onnx(signature)
    model.doc_string = outputs.signature(path.suffix)
    check_onnx(content := model.SerializeToString(), signature, policy, fixed_batch)
    write_output(path, content)
    return f"Checked against the policy under ONNX Runtime, and saved in {path}"


def _export_c(policy: Policy, signature: Signature, path: Path) -> str:
    header = path.with_suffix(".h")
    for each in (path, header):
        check_replaceable(each, is_as_exported)
    code = to_c(signature, path.stem)
    checked = "Compiled, checked against the policy, and saved" if check_c(code, signature, policy) else "Saved"
    write_output(header, code.header.encode(), is_as_exported)
    write_output(path, code.source.encode(), is_as_exported)
    return f"{checked} in {path} and {header}\n{code.footprint}"
