"""Runs ONNX's own node tests through the binary, for each operator that the manual lists."""

import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import load_file, save_file

BINARY, MANUAL, FLAGS = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
OPERATORS = set(re.findall(r"`(\w+)`", MANUAL.read_text().split("## Operators")[1].split("\n\n")[1]))
TYPES = {
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.INT32,
    onnx.TensorProto.INT64,
    onnx.TensorProto.BOOL,
}
# The first input that decides a shape. The cases feed these at run time, and an exporter makes them constants.
FIRST_CONSTANT = dict.fromkeys(("ConstantOfShape", "Range"), 0) | dict.fromkeys(
    [
        "CumSum",
        "Dropout",
        "Expand",
        "Pad",
        "ReduceL2",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceSum",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Unsqueeze",
    ],
    1,
)
# The manual's limits, in the words of their refusals.
LIMITS = ("training mode", "its output 2 is not supported", "from an empty tensor")
# ONNX counts a window's overhang as padding here. ONNX Runtime and PyTorch do not, and we follow them.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_in_scope(case):
    graph = case.model.graph
    ends = [*graph.input, *graph.output]
    return (
        len(graph.node) == 1
        and graph.node[0].op_type in OPERATORS
        and not graph.node[0].domain
        and all(it.type.tensor_type.elem_type in TYPES for it in ends)
    )


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(case):
    """Gives the operator, and `passed`, a limit, or what went wrong."""
    model, (inputs, expected) = case.model, case.data_sets[0]
    node, given = model.graph.node[0], {}
    constants = node.input[FIRST_CONSTANT.get(node.op_type, len(node.input)) :]
    for name, value in zip([it.name for it in model.graph.input], map(array, inputs), strict=True):
        if name in constants:
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        else:
            given[name] = np.array(value, np.uint8 if value.dtype == bool else value.dtype, order="C")
    if case.name == DISPUTED:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    # A case states the opset in which its operator last changed.
    model.opset_import[0].version = max(model.opset_import[0].version, 11)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        save_file(given, f"{folder}/inputs.safetensors")
        flags = "--model model.onnx --inputs inputs.safetensors --out run --save-outputs --steps 1 --no-check"
        done = subprocess.run([BINARY, *flags.split(), *FLAGS], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            limit = next((it for it in LIMITS if it in done.stderr and done.returncode == 2), None)
            return node.op_type, limit or f"{case.name}: {done.stderr}"
        actual = load_file(f"{folder}/run/outputs.safetensors")
    for output, value in zip(model.graph.output, map(array, expected), strict=True):
        own = actual[output.name]
        if own.shape != value.shape or not np.allclose(
            own, value.astype(np.float32), case.rtol, case.atol, equal_nan=True
        ):
            return node.op_type, f"{case.name}: {own.shape} {own.ravel()[:8]} for {value.shape} {value.ravel()[:8]}"
    return node.op_type, "passed"


with warnings.catch_warnings(action="ignore"):
    cases = [case for case in collect_testcases() if case.model and is_in_scope(case)]
with ThreadPoolExecutor(2) as pool:
    outcomes = list(pool.map(run, cases))
print(len(OPERATORS), "operators:", dict(Counter(it for _, it in outcomes if it in (*LIMITS, "passed"))))
faults = [it for _, it in outcomes if it not in (*LIMITS, "passed")]
faults += [f"no case passed for {it}" for it in OPERATORS - {name for name, it in outcomes if it == "passed"}]
sys.exit("\n".join(faults) or 0)
