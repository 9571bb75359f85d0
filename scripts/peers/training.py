"""Times a model's PyTorch twin, or holds Burnmark's results to it."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NoReturn

import harness
import numpy as np
import torch
from harness import Array, Run, RunError, relative_error
from lamb import Lamb
from timing import Phases, Work, measure
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_device import DTYPES, join_ranks, open_device, synchronize

Batch = dict[str, Tensor]

# Outputs are logits, so anything much smaller than this is as good as 0.
OUTPUT_FLOOR = 1e-3
# Rounding grows with each update, so a long run is held to its losses alone, and to this.
CURVE_TOLERANCE = 0.01
# A gradient this far below its floor is 0 but for rounding, as is that of any bias before a softmax.
NOISE_SHARE = 0.01


@dataclass
class Twin:
    """A model workload in PyTorch."""

    # Makes the model from the exported weights, with dropout only if the last argument is true.
    build: Callable[[Run, dict[str, Tensor], bool], nn.Module]
    # One row of outputs for each example.
    forward: Callable[[nn.Module, Batch], Tensor]
    # The mean loss of those outputs.
    loss: Callable[[Tensor, Batch], Tensor]


def _tensors(run: Run, name: str) -> dict[str, Tensor]:
    """An exported file, with integers in the width that PyTorch's indexing wants."""
    tensors = {key: torch.from_numpy(array) for key, array in run.arrays(name).items()}
    return {key: tensor if tensor.is_floating_point() else tensor.long() for key, tensor in tensors.items()}


class _Whole(nn.Module):
    """A twin's forward pass as one module, which is what DistributedDataParallel wraps."""

    def __init__(self, twin: Twin, model: nn.Module) -> None:
        super().__init__()
        self.twin, self.model = twin, model

    def forward(self, batch: Batch) -> Tensor:
        return self.twin.forward(self.model, batch)


class Replay:
    """The twin's model and optimizer, and the exported steps, which it goes round."""

    def __init__(self, twin: Twin, run: Run, dropout: bool) -> None:
        self.twin, self.run, self.device = twin, run, open_device(run)
        self.phases = Phases(enabled=self.device.type == "cpu")
        self.model = twin.build(run, _tensors(run, "weights"), dropout).to(self.device)
        self.steps: dict[int, dict[int, Batch]] = defaultdict(lambda: defaultdict(dict))
        for key, tensor in _tensors(run, "batches").items():
            step, index, name = key.split("/")
            self.steps[int(step)][int(index)][name] = tensor.pin_memory() if run.backend == "cuda" else tensor
        self.dtype = DTYPES[run.settings["precision"]]
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.optimizer = self._optimizer()
        self.pending: list[Tensor] = []
        self.parallel: DistributedDataParallel | None = None

    def _optimizer(self) -> torch.optim.Optimizer:
        config = self.run.details["optimizer"]
        rule, groups = config["rule"], defaultdict(list)
        for weight in self.model.parameters():
            groups[config["weight_decay"] if weight.dim() > 1 or config["decay_vectors"] else 0.0].append(weight)
        by_decay = [{"params": weights, "weight_decay": decay} for decay, weights in groups.items()]
        if rule["name"] == "sgd":
            return torch.optim.SGD(by_decay, momentum=rule["momentum"], fused=True)
        if rule["name"] == "lamb":
            return Lamb(by_decay, tuple(rule["betas"]), rule["epsilon"])
        return torch.optim.AdamW(by_decay, betas=tuple(rule["betas"]), eps=rule["epsilon"], fused=True)

    def work(self, step: int) -> Work:
        """Every rank replays the exported steps, which are those of rank 0."""
        own, ranks = Work(**self.run.details["steps"][step % len(self.steps)]["work"]), self.run.ranks
        counts = {name: count * ranks for name, count in own.counts.items()}
        return Work(own.units * ranks, own.flops * ranks, counts, own.shape)

    def _outputs(self, step: int, index: int) -> tuple[Tensor, Batch]:
        host = self.steps[step % len(self.steps)][index]
        batch = {name: tensor.to(self.device, non_blocking=True) for name, tensor in host.items()}
        self.phases.end("upload")
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = (self.parallel(batch) if self.parallel else self.twin.forward(self.model, batch)).float()
        self.phases.end("forward")
        return outputs, batch

    @torch.inference_mode()
    def infer(self, step: int) -> None:
        self.pending.append(self._outputs(step, 0)[0])

    def read_outputs(self) -> None:
        while self.pending:
            self.pending.pop().cpu()

    def first_outputs(self) -> Array:
        self.model.eval()
        self.infer(0)
        return self.pending.pop().cpu().numpy()

    def differentiate(self, step: int) -> None:
        sizes = self.run.details["steps"][step % len(self.steps)]["batch_sizes"]
        losses = []
        for index, size in enumerate(sizes):
            # Only an update's last pass exchanges gradients, and its forward pass decides that.
            with self.parallel.no_sync() if self.parallel and index + 1 < len(sizes) else nullcontext():
                loss = self.twin.loss(*self._outputs(step, index))
            if len(sizes) > 1:
                loss = loss * (size / sum(sizes))
            losses.append(loss.detach())
            self.phases.end("loss")
            torch.autograd.backward(self.scaler.scale(loss))
            self.phases.end("backward")
        self.pending.append(sum(losses[1:], losses[0]))

    def update(self, step: int) -> None:
        rates, clip_norm = self.run.details["rates"], self.run.details["optimizer"]["clip_norm"]
        for group in self.optimizer.param_groups:
            group["lr"] = rates[step % len(rates)]
        if clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), clip_norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.phases.end("update")

    def train(self, step: int) -> None:
        self.differentiate(step)
        self.update(step)

    def read_loss(self) -> float:
        losses = [self.pending.pop().item() for _ in range(len(self.pending))]
        synchronize(self.device)
        return sum(losses) / len(losses)


def _benchmark(twin: Twin, run: Run) -> None:
    mode = run.settings["mode"]
    replay = Replay(twin, run, dropout=True)
    replay.model.train(mode == "train")
    if run.ranks > 1:
        join_ranks(run)
        if mode == "train":
            whole = _Whole(twin, replay.model)
            replay.parallel = DistributedDataParallel(whole, broadcast_buffers=False, gradient_as_bucket_view=True)
    if mode == "train":
        measure(run, mode, run.details["unit"], replay.work, replay.train, replay.read_loss, replay.phases)
    else:
        measure(run, mode, run.details["unit"], replay.work, replay.infer, replay.read_outputs, replay.phases)

    if run.ranks > 1:
        replay.parallel = None
        torch.distributed.destroy_process_group()

    def error() -> float:
        replay.model = twin.build(run, _tensors(run, "weights"), False).to(replay.device)
        outputs = replay.first_outputs()[run.details["reference_rows"]]
        return relative_error(outputs, run.arrays("reference")["outputs"], OUTPUT_FLOOR)

    run.check("outputs against cpu stock f32", error, run.tolerances["output"])


def _root_mean_square(arrays: dict[str, Array]) -> float:
    squares = sum(float(np.square(array, dtype=np.float64).sum()) for array in arrays.values())
    return math.sqrt(squares / sum(array.size for array in arrays.values()))


def _gradient_floors(gradients: dict[str, Array], share: float) -> dict[str, float]:
    floors = dict.fromkeys(gradients, share * _root_mean_square(gradients))
    for name in gradients:
        if (weight := name.removesuffix(".bias") + ".weight") in gradients:
            # A bias sums the same terms as its weight, and keeps their rounding where they cancel.
            floors[name] = max(floors[name], share * _root_mean_square({weight: gradients[weight]}))
    return floors


def _parity(twin: Twin, run: Run) -> None:
    """Compares outputs, losses, the first gradients, and what the updates add to each weight."""
    if not (run.export / "results.safetensors").exists():
        raise RunError("input", f"{run.export} holds no results; make it with --export-updates")
    ours, initial, tolerances = run.arrays("results"), run.arrays("weights"), run.tolerances
    replay = Replay(twin, run, dropout=False)
    errors = {"outputs": (relative_error(ours["outputs"], replay.first_outputs(), OUTPUT_FLOOR), tolerances["output"])}

    replay.model.train()
    losses, gradients = [], {}
    for step in range(len(ours["losses"])):
        replay.differentiate(step)
        if step == 0:
            scale, weights = replay.scaler.get_scale(), replay.model.named_parameters()
            gradients = {name: it.grad.cpu().numpy() / scale for name, it in weights if it.grad is not None}
        replay.update(step)
        losses.append(replay.read_loss())
    if run.flags.parity == "losses":
        worst = float(np.max(np.abs(ours["losses"] / np.array(losses) - 1)))
        subject = f"the worst of {len(losses)} losses, which go from {losses[0]:.3f} to {losses[-1]:.3f}"
        _judge({subject: (worst, CURVE_TOLERANCE)})
        return
    errors["losses"] = (relative_error(ours["losses"], np.array(losses)), tolerances["output"])

    final = replay.model.state_dict()
    changes = {name: final[name].cpu().numpy() - array for name, array in initial.items()}
    floors = _gradient_floors(gradients, tolerances["gradient_floor"])
    change_floor = _root_mean_square({name: changes[name] for name in gradients})
    for name, change in changes.items():
        if name in gradients:
            error = relative_error(ours.get(f"gradient/{name}", np.empty(0)), gradients[name], floors[name])
            errors[f"gradient of {name}"] = (error, tolerances["gradient"])
            is_noise = _root_mean_square({name: gradients[name]}) < NOISE_SHARE * floors[name]
            if is_noise and run.details["optimizer"]["rule"]["name"] != "sgd":
                print(f"not compared: the change of {name}, which is its gradient's rounding noise scaled up")
                continue
        # A change comes from gradients, so it has their tolerance.
        error = relative_error(ours[f"weight/{name}"] - initial[name], change, change_floor)
        errors[f"change of {name}"] = (error, tolerances["gradient"])
    _judge(errors)


def _judge(errors: dict[str, tuple[float, float]]) -> None:
    for subject, (error, tolerance) in errors.items():
        print(f"{error:.1e} of {tolerance:.0e}  {subject}")
    wrong = [subject for subject, (error, tolerance) in errors.items() if not error <= tolerance]
    if wrong:
        raise RunError("wrong_result", f"Burnmark differs from PyTorch in: {', '.join(wrong)}")


def main(twin: Twin) -> NoReturn:
    harness.main(lambda run: _benchmark(twin, run), parity=lambda run: _parity(twin, run))
