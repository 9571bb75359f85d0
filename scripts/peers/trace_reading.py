"""Turns the events of torch.profiler's Chrome trace into the record's operator profile and counts."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

# How the twins' own marks are named in a trace.
STEP, OPERATOR, PHASE_END = "burnmark step", "burnmark operator ", "burnmark end of "
BACKWARD_NODE = "autograd::engine::evaluate_function: "
# The host's calls to CUDA, and the work on the device that they cause. `correlation` pairs them.
CUDA_CALLS = ("cuda_runtime", "cuda_driver")
DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
OTHER = ("other", "step")


@dataclass
class _Row:
    """Totals over all steps, in microseconds."""

    # The start of each call; a backward pass has that of its forward call, however many nodes it takes.
    calls: set[float] = field(default_factory=set)
    host_time: float = 0.0
    kernels: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


def _end(event: Json) -> float:
    return float(event["ts"] + event["dur"])


class _Spans:
    """The outermost of some events. Threads need no telling apart: the main one waits for autograd's."""

    def __init__(self, events: list[Json]) -> None:
        self.events: list[Json] = []
        for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
            if not self.events or event["ts"] >= _end(self.events[-1]):
                self.events.append(event)
        self.starts = [event["ts"] for event in self.events]

    def around(self, event: Json) -> Json | None:
        index = bisect_right(self.starts, event["ts"]) - 1
        return self.events[index] if index >= 0 and event["ts"] < _end(self.events[index]) else None


class Trace:
    """The marked steps of a trace. What happened outside them is left out."""

    def __init__(self, events: list[Json]) -> None:
        spans = sorted((event for event in events if event.get("ph") == "X"), key=lambda event: event["ts"])
        marks = [event for event in spans if event.get("cat") == "user_annotation"]
        steps = _Spans([mark for mark in marks if mark["name"] == STEP])
        self.steps = len(steps.events)
        self.step_around = steps.around
        self.wall_time = sum(step["dur"] for step in steps.events)

        def within_steps(*categories: str) -> list[Json]:
            return [event for event in spans if event.get("cat") in categories and steps.around(event)]

        marks = within_steps("user_annotation")
        self.phase_ends = [mark for mark in marks if mark["name"].startswith(PHASE_END)]
        self.operations = within_steps("cpu_op")
        self.outermost = _Spans(self.operations + [mark for mark in marks if mark["name"].startswith(OPERATOR)])
        self.cuda_calls = within_steps(*CUDA_CALLS)
        # The device runs behind the host, so its work is placed by the call that caused it.
        causes = {call["args"]["correlation"]: call for call in self.cuda_calls}
        work = (event for event in spans if event.get("cat") in DEVICE_WORK)
        self.device_work = [
            (it, causes[it["args"]["correlation"]]) for it in work if it["args"]["correlation"] in causes
        ]

    def _phase(self, event: Json) -> str | None:
        """None for what follows a step's last phase, which is the reading back of its result."""
        index = bisect_right(self.phase_ends, event["ts"], key=lambda mark: mark["ts"])
        if index == len(self.phase_ends) or self.step_around(event) is not self.step_around(self.phase_ends[index]):
            return None
        return str(self.phase_ends[index]["name"]).removeprefix(PHASE_END)

    def _forward_calls(self) -> dict[int, Json | None]:
        """The outermost event in which each autograd node was made, by the node's number."""
        # Operations that make no node show the next one's number, so the last to show it made it.
        return {
            operation["args"]["Sequence number"]: self.outermost.around(operation)
            for operation in self.operations
            if "Sequence number" in operation.get("args", {}) and self._phase(operation) != "backward"
        }

    def _rows(self) -> dict[tuple[str, str], _Row]:
        rows: dict[tuple[str, str], _Row] = defaultdict(_Row)
        row_at: dict[float, _Row] = {}
        forward_calls = self._forward_calls()
        for event in self.outermost.events:
            if (phase := self._phase(event)) is None:
                continue
            call = event
            if event["name"].startswith(BACKWARD_NODE):
                forward = forward_calls.get(event.get("args", {}).get("Sequence number"))
                call = forward if forward and forward["name"].startswith(OPERATOR) else event
            name = call["name"].removeprefix(OPERATOR).removeprefix(BACKWARD_NODE)
            row = row_at[event["ts"]] = rows[name, phase]
            row.calls.add(call["ts"])
            row.host_time += event["dur"]
        for work, cause in self.device_work:
            owner = self.outermost.around(cause)
            row = row_at.get(owner["ts"], rows[OTHER]) if owner else rows[OTHER]
            row.kernels[work["name"]].append(work["dur"])
        return rows

    def _figures(self, name: str, calls: int, microseconds: float) -> Json:
        return {"name": name, "calls": max(round(calls / self.steps), 1), "ms": microseconds / self.steps / 1e3}

    def operator_profile(self, measurement: str) -> list[Json]:
        """Means for one step, slowest first. On a GPU an operator's time is that of its kernels."""

        def entry(name: str, phase: str, row: _Row, microseconds: float) -> Json:
            kernels = [self._figures(kernel, len(times), sum(times)) for kernel, times in row.kernels.items()]
            kernels.sort(key=lambda kernel: -kernel["ms"])
            figures = self._figures(name, len(row.calls), microseconds)
            return {"measurement": measurement, "phase": phase, **figures, "kernels": kernels}

        rows = self._rows()
        other = rows.pop(OTHER, _Row())
        times = {
            key: sum(map(sum, row.kernels.values())) if self.device_work else row.host_time for key, row in rows.items()
        }
        named = [entry(*key, rows[key], time) for key, time in sorted(times.items(), key=lambda it: -it[1]) if time]
        # Only kernels that overlap, on several streams, can take longer than the step.
        return [*named, entry(*OTHER, other, max(self.wall_time - sum(times.values()), 0.0))]

    def counts(self) -> dict[str, int | None]:
        """Means for one step. Unknown where the trace shows nothing of the device."""
        if not self.device_work:
            return dict.fromkeys(("launches", "uploaded_bytes", "waits"))
        sizes = [work["args"].get("bytes") for work, _ in self.device_work if work["name"].startswith("Memcpy HtoD")]
        totals = {
            "launches": sum(work["cat"] == "kernel" for work, _ in self.device_work),
            "uploaded_bytes": None if None in sizes else sum(sizes),
            "waits": sum("Synchronize" in call["name"] for call in self.cuda_calls),
        }
        return {name: None if total is None else round(total / self.steps) for name, total in totals.items()}
