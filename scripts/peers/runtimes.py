"""The implementations `onnxruntime` and `openvino`: a model's twin, exported to ONNX and run for inference."""

import os
import sys
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import marks
import torch
from failures import first_line
from harness import Array, Run, RunError
from replay import Batch, Pass, Replay, Twin
from timing import Work
from torch import Tensor, nn

# From inputs by name to the outputs.
Session = Callable[[dict[str, Array]], Array]


class _Inference(nn.Module):
    def __init__(self, whole: Pass, names: list[str]) -> None:
        super().__init__()
        self.whole, self.names = whole, names

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.whole.twin.forward(self.whole.model, dict(zip(self.names, inputs, strict=True)))


def _write_onnx(whole: Pass, batches: list[Batch], file: Path) -> None:
    """One graph for all `batches`. A size that they share is fixed, which lets a runtime plan for it."""
    # An exporter would take a size of 1 for a fixed one.
    largest = max(
        batches, key=lambda batch: (min(len(it) for it in batch.values()) > 1, sum(map(torch.numel, batch.values())))
    )
    open_sizes = [
        {
            axis: torch.export.Dim.DYNAMIC
            for axis in range(tensor.ndim)
            if len({it[name].shape[axis] for it in batches}) > 1
        }
        for name, tensor in largest.items()
    ]
    model, inputs = _Inference(whole, list(largest)).eval(), list(largest.values())
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model, (inputs,), file, input_names=list(largest), dynamic_shapes=(open_sizes,), verbose=False
            )
    except torch.onnx.OnnxExporterError as cause:
        reason = first_line(cause.__cause__ or cause)
        raise RunError("unavailable", f"PyTorch cannot export this model to ONNX ({reason}); use pytorch") from cause


class RuntimeReplay(Replay, ABC):
    """Exporting and loading come before the clock starts."""

    def __init__(self, twin: Twin, run: Run, dropout: bool) -> None:
        if (run.backend, run.settings["mode"], run.settings["precision"]) != (
            "cpu",
            "infer",
            "f32",
        ) or run.flags.parity:
            message = f"{run.implementation} runs only --mode infer, in f32 on cpu"
            raise RunError("unavailable", f"{message}; use --implementation pytorch")
        super().__init__(twin, run, dropout)
        by_inputs: dict[tuple[str, ...], list[Batch]] = defaultdict(list)
        for step in self.steps:
            by_inputs[tuple(step[0])].append(step[0])
        self.sessions: dict[tuple[str, ...], Session] = {}
        folder = Path(run.cleanup.enter_context(tempfile.TemporaryDirectory()))
        for index, (names, batches) in enumerate(by_inputs.items()):
            _write_onnx(self.whole, batches, file := folder / f"{index}.onnx")
            self.sessions[names] = self.load(file)
        run.note_libraries(run.implementation)

    @abstractmethod
    def load(self, file: Path) -> Session: ...

    def work(self, step: int) -> Work:
        work = super().work(step)
        work.shape += [size for tensor in self.steps[step % len(self.steps)][0].values() for size in tensor.shape]
        return work

    def _outputs(self, step: int) -> Array:
        batch = self._upload(step, 0)
        with marks.operator("graph"):
            return self.sessions[tuple(batch)]({name: tensor.numpy() for name, tensor in batch.items()})

    def infer(self, step: int) -> None:
        self._outputs(step)
        self._end("forward")

    def first_outputs(self, whole: Pass) -> Array:
        return self._outputs(0)


class OnnxRuntimeReplay(RuntimeReplay):
    def load(self, file: Path) -> Session:
        # It would report each use to its maker.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.run.settings["threads"]
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        names = [it.name for it in session.get_inputs()]
        return lambda inputs: session.run(None, {name: inputs[name] for name in names})[0]


class OpenVinoReplay(RuntimeReplay):
    def load(self, file: Path) -> Session:
        # Importing its converter, which an ONNX file does not need, would report to its maker.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.run.settings["threads"],
            # Left alone, it would use bf16 where the processor has it, and only one thread of each core.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": True,
            # Ranks would all be pinned to the same cores.
            "ENABLE_CPU_PINNING": self.run.ranks == 1,
        }
        model = openvino.Core().compile_model(file, "CPU", settings)
        request, names = model.create_infer_request(), [it.any_name for it in model.inputs]
        return lambda inputs: request.infer({name: inputs[name] for name in names}, share_inputs=True)[0]


REPLAYS: dict[str, type[Replay]] = {"onnxruntime": OnnxRuntimeReplay, "openvino": OpenVinoReplay}
