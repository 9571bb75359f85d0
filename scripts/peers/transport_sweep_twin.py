"""`transport-sweep` in parallel numba. Like `tuned`, it keeps one plane for each direction in hand."""

import harness
import numba_threads
import numpy as np
from harness import Array, Run
from timing import Steps, Work, measure, profile_by_clock


def _sweep(run: Run) -> None:
    numba_threads.prepare(run)
    import numba

    run.note_libraries("numba", "numpy")
    size, iterations, tasks = (run.settings[name] for name in ("size", "iterations", "threads"))
    medium, groups, lit = run.arrays("medium"), run.details["groups"], run.details["lit_direction"]

    def sweep(shares: Array, backwards: Array, source: Array, sums: Array) -> None:
        for task in numba.prange(tasks):
            # The planes before and after a step in x, each with a dark row and column in front.
            before = np.zeros((size + 1, size + 1, groups), np.float32)
            after, flux = np.zeros_like(before), sums[task]
            for direction in range(task, len(shares), tasks):
                from_x, from_y, from_z, own = shares[direction]
                flips = backwards[direction]
                before[:] = 0
                if direction == lit:
                    middle = np.where(flips, (size - 1) // 2, size // 2) + 1
                    before[middle[1], middle[2], 0] = 1
                for i in range(size):
                    x = size - 1 - i if flips[0] else i
                    for j in range(size):
                        y = size - 1 - j if flips[1] else j
                        for k in range(size):
                            z = size - 1 - k if flips[2] else k
                            emitted, total = source[x, y, z] * own, np.float32(0)
                            for group in range(groups):
                                value = emitted + from_x * before[j + 1, k + 1, group]
                                value += from_y * after[j, k + 1, group] + from_z * after[j + 1, k, group]
                                after[j + 1, k + 1, group] = value
                                total += value
                            flux[x, y, z] += total
                    before, after = after, before

    kernel, flux = numba.njit(parallel=True, fastmath=True)(sweep), np.empty((size,) * 3, np.float32)

    def launch(_: int) -> None:
        flux[:] = 0
        for _iteration in range(iterations):
            sums = np.zeros((tasks, *flux.shape), np.float32)
            kernel(medium["shares"], medium["backwards"], flux * np.float32(run.details["rescattered"]), sums)
            sums.sum(0, out=flux)

    updates = iterations * size**3 * groups * len(medium["shares"])
    work = Work(updates, updates * run.details["flops_per_update"])
    measure(run, run.details["measurement"], "updates", lambda _: work, launch)
    profile_by_clock(run, "sweep", lambda: Steps(launch))

    def error() -> float:
        return float((np.abs(flux - medium["flux"]) / np.maximum(medium["flux"], run.details["floor"])).max())

    run.check("every cell against f64", error, run.details["tolerance"])


if __name__ == "__main__":
    harness.main(_sweep, ("numba",))
