"""`mandel` in parallel numba, or in eager PyTorch."""

import harness
import numba_threads
import numpy as np
from harness import Array, Run
from timing import Steps, Work, measure, profile_by_clock


def _time(run: Run, grid: dict[str, Array], steps: Steps) -> None:
    work = Work(len(grid["real"]) * len(grid["imaginary"]))
    measure(run, run.details["measurement"], "pixels", lambda _: work, steps.launch, steps.wait)


def _numba(run: Run) -> Array:
    numba_threads.prepare(run, "use --backend cpu, or --implementation pytorch")
    import numba

    run.note_libraries("numba", "numpy")

    def escape_times(real: Array, imaginary: Array, iterations: int, counts: Array) -> None:
        for row in numba.prange(len(imaginary)):
            for column in range(len(real)):
                x = y = np.float32(0)
                count = 0
                while count < iterations:
                    x, y = x * x + (real[column] - y * y), (x + x) * y + imaginary[row]
                    if x * x + y * y >= np.float32(4):
                        break
                    count += 1
                counts[row, column] = count

    kernel = numba.njit(parallel=True, fastmath={"contract"})(escape_times)
    grid, iterations = run.arrays("grid"), run.settings["iterations"]
    counts = np.empty((len(grid["imaginary"]), len(grid["real"])), np.int32)

    def launch(_: int) -> None:
        # Rows differ a hundredfold in cost, so threads take a few at a time.
        with numba.parallel_chunksize(4):
            kernel(grid["real"], grid["imaginary"], iterations, counts)

    _time(run, grid, Steps(launch))
    profile_by_clock(run, "mandel", lambda: Steps(launch))
    return counts


def _pytorch(run: Run) -> Array:
    import profiling
    import torch
    from escape_times import escape_times
    from torch_device import open_device

    device, grid = open_device(run), run.arrays("grid")
    real, imaginary = (torch.from_numpy(grid[axis]).to(device) for axis in ("real", "imaginary"))
    counts = torch.empty(len(imaginary), len(real), dtype=torch.int32, device=device)

    def wait() -> None:
        counts[0, 0].item()

    steps = Steps(lambda _: escape_times(real, imaginary, run.settings["iterations"], counts), wait)
    _time(run, grid, steps)
    profiling.afterwards(run, lambda: profiling.as_operator("mandel", steps))
    return counts.cpu().numpy()


def _mandel(run: Run) -> None:
    counts, iterations = _numba(run) if run.implementation == "numba" else _pytorch(run), run.settings["iterations"]
    measurement = run.record["measurements"][0]
    rate = measurement["throughput"] * float(np.minimum(counts + 1, iterations).mean())
    measurement.update(rates={"iterations": rate}, flops_per_s=rate * run.details["flops_per_iteration"])

    def wrong_share() -> float:
        grid = run.arrays("grid")
        checked = counts.ravel()[grid["pixel"]]
        return float(((checked < grid["fewest"]) | (checked > grid["most"])).mean())

    run.check("the share of counts that f32's rounding cannot explain, against f64", wrong_share, 0.0)
    gap = run.details.get("gap")
    if gap and run.record["check"]["status"] == "passed":
        run.record["check"] = {"status": "skipped", "error": None, "tolerance": None, "compared": gap["message"]}
        run.warn(gap["message"], gap["remedy"])


if __name__ == "__main__":
    harness.main(_mandel, ("numba", "pytorch"))
