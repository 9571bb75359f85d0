"""`cell-merge` in parallel numba. Like `stock`, it prices every pair of neighbours in each round."""

import math

import harness
import numba_threads
import numpy as np
from harness import Array, Run
from timing import Steps, Work, measure, profile_by_clock


def _merge(run: Run) -> None:
    numba_threads.prepare(run)
    import numba

    run.note_libraries("numba", "numpy")
    graph, tasks = run.arrays("graph"), run.settings["threads"]

    def merge(cells: Array, ends: Array, allowance: float) -> Array:
        costs, lowest, cheapest = np.zeros(len(cells)), np.empty(tasks), np.zeros(tasks, np.int64)
        count = kept = gone = 0
        while True:
            for task in numba.prange(tasks):
                least, best = np.inf, 0
                for edge in range(len(ends) * task // tasks, len(ends) * (task + 1) // tasks):
                    for side in range(2):
                        if ends[edge, side] == gone:
                            ends[edge, side] = kept
                    one, other = ends[edge, 0], ends[edge, 1]
                    if one != other:
                        squared = (cells[one, 0] - cells[other, 0]) ** 2 + (cells[one, 1] - cells[other, 1]) ** 2
                        cost = cells[one, 2] * cells[other, 2] / (cells[one, 2] + cells[other, 2]) * squared
                        if cost < least:
                            least, best = cost, edge
                lowest[task], cheapest[task] = least, best
            winner = 0
            for task in range(tasks):
                winner = task if lowest[task] < lowest[winner] else winner
            allowance -= lowest[winner]
            if allowance < 0:
                return costs[: count + 1]
            count += 1
            costs[count] = lowest[winner]
            kept, gone = ends[cheapest[winner], 0], ends[cheapest[winner], 1]
            cells[kept, 2] += cells[gone, 2]
            for axis in range(2):
                cells[kept, axis] += (cells[gone, axis] - cells[kept, axis]) * cells[gone, 2] / cells[kept, 2]

    kernel, costs = numba.njit(parallel=True)(merge), np.zeros(0)

    def launch(_: int) -> None:
        nonlocal costs
        costs = kernel(graph["cells"].copy(), graph["ends"].copy(), run.details["allowance"])

    measure(run, run.details["measurement"], "cells", lambda _: Work(len(graph["cells"])), launch)
    profile_by_clock(run, "merges", lambda: Steps(launch))

    def error() -> float:
        expected = graph["history"]
        if len(costs) != len(expected):
            return math.inf
        return float((np.abs(expected[0] + costs.cumsum() - expected) / np.maximum(expected, 1e-300)).max())

    run.check("the error history against cpu stock f64", error, 1e-9)


if __name__ == "__main__":
    harness.main(_merge, ("numba",))
