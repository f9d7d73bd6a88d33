"""A policy as one ONNX file, from raw observation to valid action."""

import os
from pathlib import Path

from surefoot._models.policy import Policy, check_policy
from surefoot._runs.files import write_output
from surefoot._tools.export.check import check_against_policy
from surefoot._tools.export.convert import to_onnx
from surefoot._tools.export.signature import Signature
from surefoot.errors import SettingError
from surefoot.errors._hints import import_extra


def export(policy: Policy, out: str | os.PathLike[str] = "policy.onnx", *, mask: bool | None = None) -> Path:
    """Write the deterministic policy, once it has been checked against `act` under ONNX Runtime.

    The inputs are float32 batches: `obs` (for a Dict, one per key), then `mask` and `memory` where the
    policy has them. Memory starts at zeros. The outputs are `action`, then `next_memory`. By default
    there is a `mask` input if training met a mask that was not leaf of the observation.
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
