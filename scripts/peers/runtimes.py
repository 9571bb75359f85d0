"""The implementations `onnxruntime` and `openvino`: a model's twin, exported to ONNX and run for inference."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import marks
import quantizing
import sessions
import torch
from failures import first_line
from harness import Array, Run, RunError
from replay import Batch, Pass, Replay, Twin
from timing import Work
from torch import Tensor, nn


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


def _made_once(run: Run, name: str, write: Callable[[Path], None]) -> Path:
    """A model that takes longer to make than to time, kept in the export for the runs that follow."""
    folder = run.export / f"{name}-{(run.export / 'export.json').stat().st_mtime_ns}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=run.export) as aside:
            (made := Path(aside, "made")).mkdir()
            write(made / "model.onnx")
            # Another rank may have been quicker.
            with suppress(OSError):
                made.rename(folder)
    return folder / "model.onnx"


class RuntimeReplay(Replay):
    """Exporting, quantising and loading come before the clock starts."""

    def __init__(self, twin: Twin, run: Run, dropout: bool) -> None:
        sessions.require_suitable(run)
        if run.flags.parity:
            raise RunError("unavailable", f"{run.implementation} does not train; use --implementation pytorch")
        super().__init__(twin, run, dropout)
        by_inputs: dict[tuple[str, ...], list[Batch]] = defaultdict(list)
        for step in self.steps:
            by_inputs[tuple(step[0])].append(step[0])
        self.sessions: dict[tuple[str, ...], sessions.Session] = {}
        for index, (names, batches) in enumerate(by_inputs.items()):
            file = _made_once(run, f"onnx-{index}", partial(_write_onnx, self.whole, batches))
            if run.settings["precision"] == "int8":
                arrays = [{name: tensor.numpy() for name, tensor in batch.items()} for batch in batches]
                quantize = partial(quantizing.quantize, file, runtime=run.implementation, batches=arrays)
                file = _made_once(run, f"{run.implementation}-{index}", quantize)
            self.sessions[names] = sessions.open_session(run, file)
        run.note_libraries(run.implementation)

    def choose_dtype(self) -> torch.dtype:
        """PyTorch only exports the model, and the runtime lowers it."""
        return torch.float32

    def work(self, step: int) -> Work:
        work = super().work(step)
        work.shape += [size for tensor in self.steps[step % len(self.steps)][0].values() for size in tensor.shape]
        return work

    def _outputs(self, step: int) -> Array:
        batch = self._upload(step, 0)
        with marks.operator("graph"):
            return self.sessions[tuple(batch)]({name: tensor.numpy() for name, tensor in batch.items()})[0]

    def infer(self, step: int) -> None:
        self._outputs(step)
        self._end("forward")

    def first_outputs(self, whole: Pass) -> Array:
        return self._outputs(0)


REPLAYS: dict[str, type[Replay]] = dict.fromkeys(sessions.RUNTIMES, RuntimeReplay)
