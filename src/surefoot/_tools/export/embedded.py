"""ONNX as small toolchains take it: one row, float32 at both ends, and its constants folded."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array

from surefoot._tools.export.convert import converted, drop_unused_weights, name_ends, traced
from surefoot._tools.export.signature import Signature
from surefoot.errors import IncompatibleError
from surefoot.errors._hints import import_extra

_OPSET, _IR_VERSION = 13, 7
COMMON_OPERATORS = frozenset(
    """Abs Add And ArgMax Cast Clip Concat Conv Div Elu Equal Erf Exp Expand Gather Gemm Greater GreaterOrEqual Identity
    LeakyRelu Less LessOrEqual Log MatMul Max Min Mul Neg Not Or Pad Pow ReduceMax ReduceMean ReduceSum Relu Reshape
    Round Sigmoid Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


def to_fixed_onnx(signature: Signature, has_status: bool = False) -> Any:
    """Without a status as its last output, every action is NaN where there is none to give."""

    def act(*batches: Array) -> list[Array]:
        row = [batch.reshape(batch.shape[1:]) for batch in batches]
        outputs, status = signature.act(*row) if has_status else signature.act_or_nan(*row, as_floats=True)
        return [output[None] for output in outputs + [status] * has_status]

    shapes = [(1, *shape) for shape in signature.inputs.values()]
    model = converted(traced(act, shapes), shapes, opset=_OPSET)
    name_ends(model.graph, signature.inputs, signature.outputs + ["status"] * has_status, [])
    drop_unused_weights(model.graph)
    model = _folded(model)
    _spell_out(model)
    drop_unused_weights(model.graph)
    return model


def check_common(model: Any) -> Any:
    if rare := sorted({node.op_type for node in model.graph.node} - COMMON_OPERATORS):
        raise IncompatibleError(
            f"The policy needs {', '.join(rare)}, which few embedded toolchains have. Export it without fixed_batch."
        )
    return model


def _folded(model: Any) -> Any:
    onnx, runtime = (import_extra(module, "export", "Export") for module in ("onnx", "onnxruntime"))
    options = runtime.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        try:
            runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise IncompatibleError(f"The policy does not convert to opset {_OPSET}: {error}") from error
        model = onnx.load(options.optimized_model_filepath)
    del model.opset_import[:]  # ONNX Runtime lists its own, which are not used
    model.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    model.ir_version = _IR_VERSION
    return onnx.shape_inference.infer_shapes(model)


def _spell_out(model: Any) -> None:
    """With plainer operators for a sum of squares, and for an expansion that adds only axes of size 1."""
    onnx, graph, nodes = import_extra("onnx", "export", "Export"), model.graph, []
    shapes = {
        x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in (*graph.input, *graph.value_info)
    }

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    for node in graph.node:
        source, result, make = node.input[0], node.output[0], onnx.helper.make_node
        if node.op_type == "ReduceSumSquare":
            given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            axes = [constant(f"{result}_axes", given.pop("axes"))] if "axes" in given else []
            nodes += [make("Mul", [source, source], [f"{result}_squares"])]
            nodes += [make("ReduceSum", [f"{result}_squares", *axes], [result], **given)]
        elif (
            node.op_type == "Expand"
            and {source, result} <= shapes.keys()
            and math.prod(shapes[source]) == math.prod(shapes[result])
        ):
            nodes.append(make("Reshape", [source, constant(f"{result}_shape", shapes[result])], [result]))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
