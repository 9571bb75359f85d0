"""The twins' timing loop, by the same rules as the binaries' (docs/method.md)."""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

import latency
from harness import RANK, Json, Run, RunError

COLD_STEPS_PER_SHAPE = 2
PIPELINE_DEPTH = 10
PROFILED_STEPS = 3
SAMPLES_WANTED = {"P90": 64, "P99": 662}
COLUMNS = ["measurement", "step", "epoch", "step_ms", "wait_ms", "work", "loss", "cold"]


@dataclass
class Work:
    """What a step does: `units` in the measurement's unit, and further `counts` such as tokens."""

    units: int
    flops: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    shape: list[int] = field(default_factory=list)


@dataclass
class Steps:
    """`launch(step)` starts a step, and `wait()` reads a value back and gives the loss if there is one."""

    launch: Callable[[int], object]
    wait: Callable[[], float | None] = lambda: None

    def complete(self, step: int) -> None:
        self.launch(step)
        self.wait()


@dataclass
class Sample:
    """One step, or with `pipelined` the steps between two waits for the device."""

    works: list[Work]
    seconds: float
    loss: float | None
    cold: bool
    phases: dict[str, float]


class Phases:
    """Times a step's phases back to back. Only on the CPU, where no wait for a device is needed."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.began = 0.0
        self.seconds: dict[str, float] = defaultdict(float)

    def begin(self) -> None:
        self.began = perf_counter()
        self.seconds = defaultdict(float)

    def end(self, phase: str) -> None:
        if self.enabled:
            now = perf_counter()
            self.seconds[phase] += now - self.began
            self.began = now


def measure(
    run: Run,
    name: str,
    unit: str,
    work: Callable[[int], Work],
    launch: Callable[[int], object],
    wait: Callable[[], float | None] = lambda: None,
    phases: Phases | None = None,
    cold_steps_per_shape: int = COLD_STEPS_PER_SHAPE,
) -> None:
    """Times `launch(step)` and `wait()`, which reads a value back and gives the loss if there is one."""
    phases = phases or Phases(enabled=False)
    most_steps, most_seconds = (run.bounds[key] or math.inf for key in ("steps", "seconds"))
    depth = PIPELINE_DEPTH if run.settings["pipelined"] else 1
    samples: list[Sample] = []
    shapes: Counter[tuple[int, ...]] = Counter()
    step, timed_steps, timed_seconds = 0, 0, 0.0
    while run.agree(timed_steps < most_steps and timed_seconds < most_seconds):
        shape = tuple(work(step).shape)
        shapes[shape] += 1
        cold = shapes[shape] <= cold_steps_per_shape or step < run.settings["warmup_steps"]
        count, room = 1, 1 if cold else min(depth, most_steps - timed_steps)
        # A pipeline ends before a step whose shape is still cold.
        while count < room and shapes[tuple(work(step + count).shape)] >= cold_steps_per_shape:
            count += 1
        phases.begin()
        started = perf_counter()
        for offset in range(count):
            launch(step + offset)
        loss = wait()
        seconds = perf_counter() - started
        samples.append(Sample([work(step + offset) for offset in range(count)], seconds, loss, cold, phases.seconds))
        step += count
        if loss is not None and not math.isfinite(loss):
            raise RunError("diverged", f"the loss became {loss} at step {step}; lower --learning-rate")
        if not cold:
            timed_steps, timed_seconds = timed_steps + count, timed_seconds + seconds
    if RANK == 0:
        _append_rows(run, name, samples)
    run.record["measurements"].append(_measurement(run, name, unit, samples))


def _append_rows(run: Run, name: str, samples: list[Sample]) -> None:
    with (run.folder / "metrics.csv").open("a", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        if file.tell() == 0:
            table.writerow(COLUMNS)
        step = 0
        for sample in samples:
            step += len(sample.works)
            units = sum(work.units for work in sample.works)
            table.writerow([name, step, None, sample.seconds * 1e3, 0.0, units, sample.loss, str(sample.cold).lower()])


def _measurement(run: Run, name: str, unit: str, samples: list[Sample]) -> Json:
    warm = [sample for sample in samples if not sample.cold]
    works = [work for sample in warm for work in sample.works]
    seconds, units = sum(sample.seconds for sample in warm), sum(work.units for work in works)
    phases = {phase: 1e3 * sum(sample.phases[phase] for sample in warm) / len(works) for phase in warm[0].phases}
    measurement: Json = {
        "name": name,
        "unit": unit,
        "work": units,
        "timed_s": seconds,
        "throughput": units / seconds,
        # A twin replays batches from memory, so it has no wait for data to add.
        "wall_throughput": None,
        "flops_per_s": sum(work.flops for work in works) / seconds or None,
        "rates": {key: sum(work.counts[key] for work in works) / seconds for key in works[0].counts},
        "cold_start_ms": 1e3 * sum(sample.seconds for sample in samples if sample.cold),
        "phases_ms": phases or None,
        "latency_ms": None,
        "histogram": None,
    }
    if not run.settings["pipelined"]:
        nanoseconds = [round(sample.seconds * 1e9) for sample in warm]
        measurement.update(latency_ms=latency.summary(nanoseconds), histogram=latency.encoded(nanoseconds))
        doubtful = next(((key, wanted) for key, wanted in SAMPLES_WANTED.items() if len(warm) < wanted), None)
        if doubtful:
            percentile, wanted = doubtful
            message = f"{name}: {percentile} and above rest on only {len(warm)} steps"
            run.warn(message, f"time {wanted} or more to trust {percentile}")
    return measurement


def profile_by_clock(run: Run, operator: str, steps: Callable[[], Steps]) -> None:
    """`--profile-ops` for the latest measurement, where a step is one call to a library that has no profiler."""
    name = run.record["measurements"][-1]["name"]

    def profile() -> None:
        made, phases = steps(), Phases(enabled=True)
        made.complete(0)
        phases.begin()
        for step in range(PROFILED_STEPS):
            made.launch(step)
            phases.end("forward")
            made.wait()
            phases.end("step")
        for row, phase in ((operator, "forward"), ("other", "step")):
            figures = {"calls": 1, "ms": 1e3 * phases.seconds[phase] / PROFILED_STEPS, "kernels": []}
            run.record["operator_profile"].append({"measurement": name, "name": row, "phase": phase, **figures})

    if run.settings["profile_ops"]:
        run.profiles[name] = profile
