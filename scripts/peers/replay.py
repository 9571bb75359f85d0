"""A model's twin at work on the exported steps."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import marks
import optimizers
import torch
from harness import Array, Run, RunError
from timing import COLD_STEPS_PER_SHAPE, Phases, Work
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_device import DTYPES, open_device, synchronize

Batch = dict[str, Tensor]


@dataclass
class Twin:
    """A model workload in PyTorch."""

    # Makes the model from the exported weights, with dropout only if the last argument is true.
    build: Callable[[Run, dict[str, Tensor], bool], nn.Module]
    # One row of outputs for each example.
    forward: Callable[[nn.Module, Batch], Tensor]
    # The mean loss of those outputs.
    loss: Callable[[Tensor, Batch], Tensor]
    # What a loader would hand over for an exported batch. It runs on the host, before any timing.
    prepare: Callable[[Batch], Batch] = lambda batch: batch


def _tensors(run: Run, name: str) -> dict[str, Tensor]:
    """An exported file, with integers in the width that PyTorch's indexing wants."""
    tensors = {key: torch.from_numpy(array) for key, array in run.arrays(name).items()}
    return {key: tensor if tensor.is_floating_point() else tensor.long() for key, tensor in tensors.items()}


class Pass(nn.Module):
    """A twin's forward pass and loss as one module, which is what DistributedDataParallel wraps."""

    def __init__(self, twin: Twin, model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.twin, self.model, self.device_type, self.dtype = twin, model, device.type, dtype

    def outputs(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device_type, self.dtype, enabled=self.dtype != torch.float32):
            return self.twin.forward(self.model, batch).float()

    def forward(self, batch: Batch, end_phase: Callable[[str], None]) -> Tensor:
        outputs = self.outputs(batch)
        end_phase("forward")
        with marks.operator("loss"):
            return self.twin.loss(outputs, batch)


class Replay:
    """The twin's model and optimizer, and the exported steps, which it goes round."""

    cold_steps_per_shape = COLD_STEPS_PER_SHAPE

    def __init__(self, twin: Twin, run: Run, dropout: bool) -> None:
        self.twin, self.run, self.device = twin, run, open_device(run)
        self.phases = Phases(enabled=self.device.type == "cpu")
        self.dtype = self.choose_dtype()
        self.whole = self.fresh_pass(dropout)
        self.model = self.whole.model
        self.steps = self._host_steps()
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.optimizer = optimizers.exported(self.model.parameters(), run.details["optimizer"])
        self.pending: list[Tensor] = []
        self.parallel: DistributedDataParallel | None = None

    def choose_dtype(self) -> torch.dtype:
        if self.run.settings["precision"] not in DTYPES:
            raise RunError("unavailable", "this twin has no int8; use --implementation onnxruntime or openvino")
        return DTYPES[self.run.settings["precision"]]

    def fresh_pass(self, dropout: bool) -> Pass:
        """A model with the exported weights."""
        model = self.twin.build(self.run, _tensors(self.run, "weights"), dropout).to(self.device)
        return Pass(self.twin, model, self.device, self.dtype)

    def _host_steps(self) -> list[list[Batch]]:
        """Each step's batches. Pinning is a loader's work, so only the copy to the device is on the clock."""
        exported: dict[int, dict[int, Batch]] = defaultdict(lambda: defaultdict(dict))
        for key, tensor in _tensors(self.run, "batches").items():
            step, index, name = key.split("/")
            exported[int(step)][int(index)][name] = tensor.pin_memory() if self.device.type == "cuda" else tensor
        in_order = (exported[step] for step in sorted(exported))
        return [[self.twin.prepare(batches[index]) for index in sorted(batches)] for batches in in_order]

    def lower_weights(self) -> None:
        """For inference, where autocast would cast the weights of products again in each pass."""
        tables = {id(module.weight) for module in self.model.modules() if isinstance(module, nn.Embedding)}
        for module in self.model.modules():
            if isinstance(module, nn.Linear | nn.Conv2d) and id(module.weight) not in tables:
                module.to(self.dtype)

    def share_gradients(self) -> None:
        self.parallel = DistributedDataParallel(self.whole, broadcast_buffers=False, gradient_as_bucket_view=True)

    def work(self, step: int) -> Work:
        """Every rank replays the exported steps, which are those of rank 0."""
        own, ranks = Work(**self.run.details["steps"][step % len(self.steps)]["work"]), self.run.ranks
        counts = {name: count * ranks for name, count in own.counts.items()}
        # A batch with other inputs, such as a mask, takes other kernels, and so has cold steps of its own.
        inputs = [len(batch) for batch in self.steps[step % len(self.steps)]]
        return Work(own.units * ranks, own.flops * ranks, counts, own.shape + inputs)

    def _end(self, phase: str) -> None:
        self.phases.end(phase)
        marks.end_phase(phase)

    def first_batch(self, step: int) -> Batch:
        """For a step that is no forward pass, such as a search."""
        return self._upload(step, 0)

    def _upload(self, step: int, index: int) -> Batch:
        host = self.steps[step % len(self.steps)][index]
        with marks.operator("upload"):
            batch = {name: tensor.to(self.device, non_blocking=True) for name, tensor in host.items()}
        self._end("upload")
        return batch

    @torch.inference_mode()
    def infer(self, step: int) -> None:
        self.pending.append(self.whole.outputs(self._upload(step, 0)))
        self._end("forward")

    def read_outputs(self) -> None:
        while self.pending:
            self.pending.pop().cpu()

    @torch.inference_mode()
    def first_outputs(self, whole: Pass) -> Array:
        return whole.eval().outputs(self._upload(0, 0)).cpu().numpy()

    def _loss(self, batch: Batch) -> Tensor:
        loss: Tensor = (self.parallel or self.whole)(batch, self._end)
        return loss

    def differentiate(self, step: int) -> None:
        sizes = self.run.details["steps"][step % len(self.steps)]["batch_sizes"]
        losses = []
        for index, size in enumerate(sizes):
            # Only an update's last pass exchanges gradients, and its forward pass decides that.
            with self.parallel.no_sync() if self.parallel and index + 1 < len(sizes) else nullcontext():
                loss = self._loss(self._upload(step, index))
            if len(sizes) > 1:
                loss = loss * (size / sum(sizes))
            losses.append(loss.detach())
            self._end("loss")
            torch.autograd.backward(self.scaler.scale(loss))
            self._end("backward")
        self.pending.append(sum(losses[1:], losses[0]))

    def update(self, step: int) -> None:
        rates, clip_norm = self.run.details["rates"], self.run.details["optimizer"]["clip_norm"]
        self.optimizer.rate = rates[step % len(rates)]
        scaled = cast(torch.optim.Optimizer, self.optimizer)
        if clip_norm:
            with marks.operator("gradient_norm"):
                self.scaler.unscale_(scaled)
                nn.utils.clip_grad_norm_(self.model.parameters(), clip_norm, foreach=True)
        with marks.operator("optimizer"):
            self.scaler.step(scaled)
            self.scaler.update()
            self.optimizer.zero_grad()
        self._end("update")

    def train(self, step: int) -> None:
        self.differentiate(step)
        self.update(step)

    def read_loss(self) -> float:
        losses = [self.pending.pop().item() for _ in range(len(self.pending))]
        synchronize(self.device)
        return sum(losses) / len(losses)
