"""What every twin shares: the export that it replays, and the record that it writes."""

import argparse
import json
import math
import os
import secrets
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import flags as command_line
import numpy as np
import numpy.typing as npt
import summary
from failures import EXIT_CODES, attempt, first_line, require_known
from failures import RunError as RunError
from safetensors import SafetensorError
from safetensors.numpy import load_file

Json = dict[str, Any]
Array = npt.NDArray[Any]

PRECISIONS = ("f32", "f16", "bf16", "int8")
# Outputs are logits, so anything much smaller than this is as good as 0.
OUTPUT_FLOOR = 1e-3
# Rounding to bytes moves a logit by about 0.01, however small it is, and random weights give small ones.
INT8_OUTPUT_FLOOR = 0.1
# As in the binaries.
GPU_WARMUP_STEPS = 6
# Under Open MPI's mpirun, rank 0 alone prints and writes.
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))


def relative_error(actual: Array, expected: Array, floor: float = 0.0) -> float:
    """The L2 error over the norm of `expected`, whose root mean square is taken as `floor` at least."""
    if actual.shape != expected.shape or actual.size == 0:
        return math.inf
    expected = expected.astype(np.float64)
    difference = float(np.linalg.norm(actual.astype(np.float64) - expected))
    size = max(float(np.linalg.norm(expected)), floor * math.sqrt(expected.size))
    if difference == 0:
        return 0.0
    return difference / size if math.isfinite(difference) and size > 0 else math.inf


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():
        # On Linux, getrusage would include the peak of the process that started this one.
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Run:
    """One run of a twin. Its settings, data and machine are those of the export."""

    def __init__(self, flags: argparse.Namespace, export: Path) -> None:
        self.flags, self.export = flags, export
        try:
            manifest = json.loads((self.export / "export.json").read_text(encoding="utf-8"))
            self.details: Json = manifest["details"]
            self.bounds: Json = manifest["bounds"]
            self.all_tolerances: Json = manifest["tolerances"]
            self.record: Json = manifest["record"]
            self.settings: Json = self.record["settings"]
        except (OSError, ValueError, KeyError, TypeError) as cause:
            reason = f"export.json lacks {cause}" if isinstance(cause, KeyError) else cause
            raise RunError("input", f"{self.export} holds no export ({reason}); make one with --export") from cause
        require_known("precision", self.settings["precision"], PRECISIONS)
        self.backend: str = flags.backend
        self.implementation: str = flags.implementation
        self.folder = Path()
        self.ranks = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
        if self.ranks != self.record["ranks"]:
            message = f"the export was made by {self.record['ranks']} ranks; start the twin with as many"
            raise RunError("usage", message)
        # Rank 0's answer to a question that every rank asks.
        self.agree: Callable[[bool], bool] = lambda answer: answer
        self.read_device_peak: Callable[[], int | None] = lambda: None
        # By measurement. They run once the record is on disk, so that not even a crash in one costs the timing.
        self.profiles: dict[str, Callable[[], None]] = {}
        self.cleanup = ExitStack()

    def arrays(self, name: str) -> dict[str, Array]:
        """The export's `NAME.safetensors`."""
        file = self.export / f"{name}.safetensors"
        try:
            return load_file(file)
        except (OSError, SafetensorError) as cause:
            raise RunError("input", f"cannot read {file} ({cause}); make the export again") from cause

    @property
    def tolerances(self) -> dict[str, float]:
        precision = self.settings["precision"]
        tf32 = precision == "f32" and self.record["device"]["tf32_permitted"]
        return dict(self.all_tolerances["tf32" if tf32 else precision])

    def note_libraries(self, *names: str) -> None:
        """Records their versions. Call it once they are imported: it also notes the idle memory."""
        self.record["environment"]["libraries"].update({name: version(name) for name in names})
        self.record["memory"]["idle_host_bytes"] = peak_resident_bytes()

    def warn(self, message: str, remedy: str) -> None:
        if RANK == 0:
            print(f"warning: {message}; {remedy}", file=sys.stderr)
        self.record["warnings"].append({"message": message, "remedy": remedy})

    def check(self, compared: str, error: Callable[[], float], tolerance: float) -> None:
        """Checks the answer after all timing, and keeps the worst of several checks."""
        self._read_peak_memory()
        if self.settings["no_check"]:
            return
        value, earlier = error(), self.record["check"]
        passed = value <= tolerance
        if passed and earlier["error"] is not None and earlier["error"] * tolerance >= value * earlier["tolerance"]:
            return
        self.record["check"] = {
            "status": "passed" if passed else "failed",
            "error": value if math.isfinite(value) else None,
            "tolerance": tolerance,
            "compared": compared,
        }
        if not passed:
            message = f"wrong result, so no score: an error of {value:.1e} where {tolerance:.1e} is allowed"
            raise RunError("wrong_result", f"{message} ({compared})")

    def _read_peak_memory(self) -> None:
        memory = self.record["memory"]
        if memory["peak_host_bytes"] is None:
            memory.update(peak_host_bytes=peak_resident_bytes(), peak_device_bytes=self.read_device_peak())

    def describe_twin(self) -> None:
        """Replaces what the export's record says of Burn."""
        now, environment = datetime.now(UTC), self.record["environment"]
        environment.update(burn_version=None, burn_source=None, kernel_cache=None)
        if self.backend != "cpu":
            self.settings["warmup_steps"] = max(self.settings["warmup_steps"], GPU_WARMUP_STEPS)
        given = {name: getattr(self.flags, name) for name in ("backend", "implementation", "device", "warmup_steps")}
        self.settings.update({name: value for name, value in given.items() if value is not None})
        self.settings["profile_ops"] = self.flags.profile_ops or self.settings.get("profile_ops", False)
        self.record.update(
            run_id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            started_at=now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            implementation=self.implementation,
            warnings=[],
            operator_profile=[],
            device={
                "backend": self.backend,
                "engine": self.implementation,
                "name": environment["cpu"] or "CPU",
                "software": False,
                "driver": None,
                "graphics_api": None,
                "tf32_permitted": False,
            },
        )

    def open_folder(self) -> None:
        self.folder = self.flags.out or Path("runs", f"{self.record['workload']}-{self.record['run_id']}")
        if (self.folder / "record.json").exists():
            raise RunError("usage", f"{self.folder} already holds a run; give another --out")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.save()

    def close(self, error: RunError | None) -> None:
        self._read_peak_memory()
        self.record["status"] = "ok"
        if error:
            status = error.kind if error.kind in ("interrupted", "unavailable") else "failed"
            self.record.update(status=status, error={"kind": error.kind, "message": str(error)}, measurements=[])
        self.save()

    def profile(self) -> None:
        for name, action in self.profiles.items():
            try:
                action()
            except Exception as cause:
                self.warn(f"{name}: profiling failed ({first_line(cause)})", "the timings stand; try another PyTorch")

    def save(self) -> None:
        aside = self.folder / "record.json.partial"
        aside.write_text(json.dumps(self.record, indent=2) + "\n", encoding="utf-8")
        aside.replace(self.folder / "record.json")


def _time(workload: Callable[[Run], None], run: Run) -> None:
    def work() -> None:
        if run.backend != "cuda" and run.settings["device"] > 0:
            raise RunError("unavailable", f"{run.backend} has only device 0; give --device 0")
        workload(run)

    with run.cleanup:
        if RANK > 0:
            work()
            run.profile()
            return
        run.open_folder()
        error = attempt(work)
        run.close(error)
        if not error and run.profiles:
            run.profile()
            run.save()
    if run.flags.json:
        print(json.dumps(run.record, indent=2))
    elif not error:
        print(*summary.lines(run.record), f"  folder  {run.folder}", sep="\n")
    if error:
        raise error


def main(
    workload: Callable[[Run], None],
    implementations: Sequence[str] = ("pytorch",),
    parity: Callable[[Run], None] | None = None,
) -> NoReturn:
    """Runs a twin's `workload`, leaves its record, and exits with the binaries' codes."""
    flags = command_line.parse(implementations, parity is not None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def execute(export: Path) -> None:
        run = Run(flags, export)
        run.describe_twin()
        if parity and flags.parity:
            print(f"{export}:", flush=True)
            parity(run)
        else:
            _time(workload, run)

    code = os.EX_OK
    for export in flags.exports:
        if error := attempt(partial(execute, export)):
            place = f"{export}: " if flags.parity and str(export) not in str(error) else ""
            print(f"error: {place}{error}", file=sys.stderr)
            code = code or EXIT_CODES.get(error.kind, 1)
            if error.kind == "interrupted":
                break
    sys.exit(code)
