"""A policy as one ONNX file, from raw observation to valid action."""

import os
from pathlib import Path

from surefoot._export.check import check_against_policy
from surefoot._export.convert import to_onnx
from surefoot._export.signature import Signature
from surefoot._hints import import_extra
from surefoot._policy import Policy, check_policy
from surefoot._runs.files import write_output
from surefoot.errors import SettingError


def export(policy: Policy, out: str | os.PathLike[str] = "policy.onnx", *, mask: bool | None = None) -> Path:
    """Write the deterministic policy, once it has been checked against `act` under ONNX Runtime.

    The inputs are float32 batches: `obs` (for a Dict, one per key), then `mask` and `memory` where the
    policy has them. Memory starts at zeros. The outputs are `action`, then `next_memory`. By default
    there is a `mask` input if training met a mask that was not part of the observation.
    """
    check_policy(policy, "export")
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise SettingError(f"The exported file {path} must end in .onnx.")
    signature, runtime = Signature(policy, mask), import_extra("onnxruntime", "export", "Export")
    model = to_onnx(signature)
    check_against_policy(runtime, model, signature, policy)
    write_output(path, model)
    return path
