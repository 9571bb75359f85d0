"""What every twin shares: its flags, the export that it replays, and the record that it writes."""

import argparse
import json
import math
import os
import secrets
import signal
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt
from safetensors.numpy import load_file

Json = dict[str, Any]
Array = npt.NDArray[Any]

EXIT_CODES = {"usage": 2, "input": 2, "unavailable": 3, "interrupted": 130}
# Under Open MPI's mpirun, rank 0 alone prints and writes.
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))


class RunError(Exception):
    """A failure whose `kind` is one of the record's, and whose message gives the remedy."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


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

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.export: Path = flags.export
        try:
            manifest = json.loads((self.export / "export.json").read_text(encoding="utf-8"))
        except (OSError, ValueError) as cause:
            raise RunError("input", f"{self.export} holds no export ({cause}); make one with --export") from cause
        self.details: Json = manifest["details"]
        self.bounds: Json = manifest["bounds"]
        self.all_tolerances: Json = manifest["tolerances"]
        self.record: Json = manifest["record"]
        self.settings: Json = self.record["settings"]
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

    def arrays(self, name: str) -> dict[str, Array]:
        """The export's `NAME.safetensors`."""
        return load_file(self.export / f"{name}.safetensors")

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
        self.settings.update(backend=self.backend, implementation=self.implementation)
        self.record.update(
            run_id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            started_at=now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            implementation=self.implementation,
            warnings=[],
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

    def save(self) -> None:
        aside = self.folder / "record.json.partial"
        aside.write_text(json.dumps(self.record, indent=2) + "\n", encoding="utf-8")
        aside.replace(self.folder / "record.json")

    def summary(self) -> str:
        lines = [
            f"{self.record['workload']} on {self.backend} ({self.record['device']['name']}), {self.implementation}"
        ]
        for result in self.record["measurements"]:
            latency = result["latency_ms"]
            percentiles = "".join(f"  P{p} {latency[f'p{p}']:.3g} ms" for p in (10, 50, 90)) if latency else ""
            lines.append(f"  {result['name']}  {result['throughput']:,.1f} {result['unit']}/s{percentiles}")
        return "\n".join([*lines, f"  check  {self.record['check']['status']}", f"  folder  {self.folder}"])


def parse_flags(implementations: Sequence[str], has_parity: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--from", dest="export", type=Path, required=True, help="a folder that --export filled")
    parser.add_argument("--implementation", choices=implementations, default=implementations[0])
    parser.add_argument("--backend", choices=["cpu", "cuda", "mps"], default="cpu")
    parser.add_argument("--out", type=Path, help="the run's folder (default: a new one under runs/)")
    parser.add_argument("--json", action="store_true", help="print the record in place of the summary")
    parser.set_defaults(parity=False)
    if has_parity:
        purpose = "time nothing, but compare with --export-updates: all of it, or the losses of a long run"
        parser.add_argument("--parity", nargs="?", const="all", choices=["all", "losses"], help=purpose)
    return parser.parse_args()


def _attempt(action: Callable[[], None]) -> RunError | None:
    try:
        action()
    except RunError as error:
        return error
    except KeyboardInterrupt:
        return RunError("interrupted", "interrupted")
    except (MemoryError, RuntimeError) as cause:
        if not isinstance(cause, MemoryError) and "memory" not in str(cause):
            raise
        return RunError("out_of_memory", "out of memory; lower --batch-size or the size")
    return None


def main(
    workload: Callable[[Run], None],
    implementations: Sequence[str] = ("pytorch",),
    parity: Callable[[Run], None] | None = None,
) -> NoReturn:
    """Runs a twin's `workload`, leaves its record, and exits with the binaries' codes."""
    flags = parse_flags(implementations, parity is not None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def execute() -> None:
        run = Run(flags)
        run.describe_twin()
        if parity and flags.parity:
            parity(run)
            return
        if RANK > 0:
            workload(run)
            return
        run.open_folder()
        error = _attempt(lambda: workload(run))
        run.close(error)
        if flags.json:
            print(json.dumps(run.record, indent=2))
        elif not error:
            print(run.summary())
        if error:
            raise error

    error = _attempt(execute)
    if error:
        print(f"error: {error}", file=sys.stderr)
    sys.exit(EXIT_CODES.get(error.kind, 1) if error else os.EX_OK)
