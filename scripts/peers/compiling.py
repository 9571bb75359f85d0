"""The implementation `pytorch-compile`: a model's twin under torch.compile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from harness import Array, Run, RunError
from replay import Batch, Pass, Replay, Twin
from timing import Work
from torch import Tensor

IMPLEMENTATION = "pytorch-compile"
# Shapes, masks and modes each take a graph. Past its limit of 8, PyTorch would refuse.
MOST_GRAPHS = 64
# Inductor's worker processes hand their errors back as text, so the types are of no use.
MISSING_TOOLS = {
    r"No working C\+\+ compiler": "a C++ compiler; install g++, or name one in CXX",
    r"Failed to find C compiler": "a C compiler; install gcc, or name one in CC",
    r"Python\.h(: No such|. file not)|cuda_utils\.c": "Python's headers; on Debian, install python3-dev",
    r"working triton installation": "Triton; install the version that this PyTorch requires",
    r"too old to be supported by the triton": "a newer GPU; use --implementation pytorch",
}


@contextmanager
def needing_tools() -> Iterator[None]:
    """Makes a compilation that fails for want of a tool `unavailable`."""
    try:
        yield
    except RuntimeError as cause:
        for sign, need in MISSING_TOOLS.items():
            if re.search(sign, str(cause)):
                raise RunError("unavailable", f"torch.compile needs {need}") from cause
        raise


class CompiledReplay(Replay):
    """The forward pass and loss are one graph, and the backward pass another. The update keeps its fused kernels."""

    # A shape's first step compiles, its second records a CUDA graph, and its third is the first to replay it.
    cold_steps_per_shape = 3

    def __init__(self, twin: Twin, run: Run, dropout: bool) -> None:
        if run.backend == "mps":
            raise RunError("unavailable", f"{IMPLEMENTATION} runs on cpu and cuda; use --implementation pytorch")
        super().__init__(twin, run, dropout)
        if any(isinstance(module, torch.nn.LSTM) for module in self.model.modules()):
            raise RunError("unavailable", "torch.compile makes no whole graph of an LSTM; use --implementation pytorch")
        from torch._inductor.runtime.cache_dir_utils import cache_dir

        run.record["environment"]["kernel_cache"] = "warm" if os.listdir(cache_dir()) else "cold"
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = MOST_GRAPHS
        self.replays_graphs = self.device.type == "cuda"
        # With `fullgraph`, code that cannot be compiled is an error, and never runs eagerly under this name.
        mode = "reduce-overhead" if self.replays_graphs else None
        self.outputs = torch.compile(Pass.outputs, fullgraph=True, mode=mode)
        self.whole.compile(fullgraph=True, mode=mode)

    def work(self, step: int) -> Work:
        work = super().work(step)
        batches = self.steps[step % len(self.steps)]
        work.shape += [size for batch in batches for tensor in batch.values() for size in tensor.shape]
        return work

    def _upload(self, step: int, index: int) -> Batch:
        if self.replays_graphs and index == 0:
            # Once for an update, so that its later passes leave the gradients of the earlier ones in place.
            torch.compiler.cudagraph_mark_step_begin()
        return super()._upload(step, index)

    def _kept(self, result: Tensor) -> Tensor:
        """The next step's graph writes over this one's results, which a pipeline has yet to read."""
        return result.clone() if self.replays_graphs and self.run.settings["pipelined"] else result

    # Not `inference_mode`: it gains a graph nothing, and training cannot update the state of a capture made under it.
    @torch.no_grad()
    def infer(self, step: int) -> None:
        self.pending.append(self._kept(self.outputs(self.whole, self._upload(step, 0))))
        self._end("forward")

    @torch.no_grad()
    def first_outputs(self, whole: Pass) -> Array:
        return self.outputs(whole.eval(), self._upload(0, 0)).cpu().numpy()

    def _loss(self, batch: Batch) -> Tensor:
        loss = self._kept((self.parallel or self.whole)(batch, _no_phase))
        self._end("forward")
        return loss


def _no_phase(_: str) -> None:
    """No phase can end inside a graph."""
