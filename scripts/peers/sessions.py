"""Opens an ONNX file in ONNX Runtime or OpenVINO, in the way that is fastest for one stream of batches."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Array, Run, RunError

# From inputs by name to the outputs in order.
Session = Callable[[dict[str, Array]], list[Array]]

# ONNX Runtime would report each use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def _onnxruntime(run: Run, file: Path) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = run.settings["threads"]
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [it.name for it in session.get_inputs()]
    return lambda inputs: list(session.run(None, {name: inputs[name] for name in names}))


def _openvino(run: Run, file: Path) -> Session:
    # Importing its converter, which an ONNX file does not need, would report to its maker.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": run.settings["threads"],
        # Left alone, it would use bf16 where the processor has it, and only one thread of each core.
        "INFERENCE_PRECISION_HINT": "bf16" if run.settings["precision"] == "bf16" else "f32",
        "ENABLE_HYPER_THREADING": True,
        # Ranks would all be pinned to the same cores.
        "ENABLE_CPU_PINNING": run.ranks == 1,
    }
    core = openvino.Core()
    if run.settings["precision"] == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise RunError("unavailable", "OpenVINO would run bf16 as f32 on this processor; use --precision f32")
    model = core.compile_model(file, "CPU", settings)
    request, names = model.create_infer_request(), [it.any_name for it in model.inputs]
    return lambda inputs: list(request.infer({name: inputs[name] for name in names}, share_inputs=True).values())


RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino}
PRECISIONS = {"onnxruntime": ("f32", "int8"), "openvino": ("f32", "bf16", "int8")}


def require_suitable(run: Run) -> None:
    precisions = PRECISIONS[run.implementation]
    if (run.backend, run.settings["mode"]) != ("cpu", "infer") or run.settings["precision"] not in precisions:
        message = f"{run.implementation} runs only --mode infer, in {' or '.join(precisions)} on cpu"
        raise RunError("unavailable", f"{message}; use those, or another --implementation")


def open_session(run: Run, file: Path) -> Session:
    return RUNTIMES[run.implementation](run, file)
