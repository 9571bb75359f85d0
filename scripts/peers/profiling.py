"""A few steps under torch.profiler, for `--profile-ops` and for a GPU's counts."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import marks
import torch
from harness import Json, Run
from timing import PROFILED_STEPS, Steps
from trace_reading import STEP, Trace


def _bytes_allocated() -> int | None:
    """All that PyTorch's pool has handed out so far. Its other allocators keep no such sum."""
    if torch.cuda.get_allocator_backend() != "native":
        return None
    return int(torch.cuda.memory_stats()["allocated_bytes.all.allocated"])


def _record_steps(steps: Steps, on_cuda: bool) -> tuple[list[Json], int | None]:
    """The trace's events, and the device memory that a step asks for."""
    if not on_cuda:
        # Kineto would print an error for the GPU that it was not asked about.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    kinds = torch.profiler.ProfilerActivity
    profiler = torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA] if on_cuda else [kinds.CPU])
    # PyTorch warns of what becomes of several cycles, and this is one.
    with warnings.catch_warnings(action="ignore", category=UserWarning), profiler, marks.switched_on():
        # Left unmarked, since they pay for the profiler's start and for any shape that is still cold.
        for step in range(PROFILED_STEPS):
            steps.complete(step)
        before = _bytes_allocated() if on_cuda else None
        for step in range(PROFILED_STEPS):
            with torch.profiler.record_function(STEP):
                steps.complete(step)
        after = _bytes_allocated() if on_cuda else None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(file))
        events = json.loads(file.read_text(encoding="utf-8", errors="replace"), strict=False)["traceEvents"]
    return events, None if before is None or after is None else round((after - before) / PROFILED_STEPS)


def _profile(run: Run, measurement: Json, steps: Steps) -> None:
    on_cuda = run.backend == "cuda"
    events, allocated = _record_steps(steps, on_cuda)
    trace = Trace(events)
    if on_cuda:
        measurement["counts"] = {**trace.counts(), "allocated_bytes": allocated}
        if not trace.device_work:
            raise RuntimeError("the profiler saw no kernel, as when CUPTI is missing or another tool holds it")
    if run.settings["profile_ops"]:
        run.record["operator_profile"] += trace.operator_profile(measurement["name"])


def as_operator(name: str, steps: Steps) -> Steps:
    """Steps that are each one call of the operator `name`."""

    def launch(step: int) -> None:
        with marks.operator(name):
            steps.launch(step)
        marks.end_phase("forward")

    return Steps(launch, steps.wait)


def afterwards(run: Run, steps: Callable[[], Steps]) -> None:
    """Profiles the latest measurement once the run's result is safe. `steps` is not called until then."""
    measurement = run.record["measurements"][-1]
    if run.backend == "cuda" or (run.backend == "cpu" and run.settings["profile_ops"]):
        run.profiles[measurement["name"]] = lambda: _profile(run, measurement, steps())
    elif run.settings["profile_ops"]:
        message = f"{measurement['name']} has no profile, since PyTorch's profiler does not see {run.backend}"
        run.warn(message, "use --backend cpu or cuda")
