"""`mandel` in parallel numba."""

import os

import harness
import numpy as np
from harness import Array, Run, RunError
from timing import Work, measure


def _mandel(run: Run) -> None:
    if run.backend != "cpu":
        raise RunError("unavailable", "the numba twin runs on cpu only; use --backend cpu")
    # numba reads this when it is imported.
    os.environ["NUMBA_NUM_THREADS"] = str(run.settings["threads"])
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

    measure(run, run.details["measurement"], "pixels", lambda _: Work(counts.size), launch)
    measurement = run.record["measurements"][0]
    rate = measurement["throughput"] * float(np.minimum(counts + 1, iterations).mean())
    measurement.update(rates={"iterations": rate}, flops_per_s=rate * run.details["flops_per_iteration"])

    def wrong_share() -> float:
        checked = counts.ravel()[grid["pixel"]]
        return float(((checked < grid["fewest"]) | (checked > grid["most"])).mean())

    run.check("the share of counts that f32's rounding cannot explain, against f64", wrong_share, 0.0)


if __name__ == "__main__":
    harness.main(_mandel, ("numba",))
