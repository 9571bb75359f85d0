"""`matmul` in PyTorch or NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import harness
import numpy as np
from harness import Array, Json, Run, RunError, relative_error
from timing import Steps, Work, measure, profile_by_clock


@dataclass
class Library:
    upload: Callable[[Array], Any]
    # Takes `out`, so that no step pays for an allocation.
    matmul: Callable[..., Any]
    download: Callable[[Any], Array]
    profile: Callable[[Callable[[], Steps]], None]


def _pytorch(run: Run) -> Library:
    import profiling
    import torch
    from torch_device import DTYPES, open_device

    device, dtype = open_device(run), DTYPES[run.settings["precision"]]
    return Library(
        lambda array: torch.from_numpy(array).to(device, dtype, copy=True),
        torch.matmul,
        lambda it: it.float().cpu().numpy(),
        lambda steps: profiling.afterwards(run, lambda: profiling.as_operator("matmul", steps())),
    )


def _numpy(run: Run) -> Library:
    if (run.backend, run.settings["precision"]) != ("cpu", "f32"):
        raise RunError("unavailable", "NumPy's BLAS runs on cpu in f32 only; use --implementation pytorch")
    from threadpoolctl import threadpool_limits

    threadpool_limits(run.settings["threads"])
    run.note_libraries("numpy")
    return Library(np.asarray, np.matmul, np.asarray, partial(profile_by_clock, run, "matmul"))


def _factors(run: Run, case: Json, pair: int, upload: Callable[[Array], Any]) -> list[Any]:
    """One pair of factors, as views of how they are stored. A batch of one takes the plain product."""
    arrays = run.arrays(f"{case['name']}-{pair}")
    stored = [upload(array[0] if len(array) == 1 else array) for array in (arrays["left"], arrays["right"])]
    return [it.swapaxes(-1, -2) if flipped else it for it, flipped in zip(stored, case["transposed"], strict=True)]


class _Products:
    """A case on the device. Its steps go round the pairs of factors."""

    def __init__(self, run: Run, library: Library, case: Json) -> None:
        self.matmul, self.last = library.matmul, 0
        self.pairs = [_factors(run, case, pair, library.upload) for pair in range(case["pairs"])]
        left, right = self.pairs[0]
        self.product = library.upload(np.zeros((*left.shape[:-1], right.shape[-1]), np.float32))
        self.corner = (0,) * self.product.ndim

    def launch(self, step: int) -> None:
        self.last = step % len(self.pairs)
        self.matmul(*self.pairs[self.last], out=self.product)

    def wait(self) -> None:
        self.product[self.corner].item()


def _time(run: Run, library: Library, case: Json) -> tuple[int, Array]:
    """Gives the last step's pair of factors, and its product."""
    products, work = _Products(run, library, case), Work(case["flops"], case["flops"])
    measure(run, case["name"], "flop", lambda _: work, products.launch, products.wait)

    def steps() -> Steps:
        # Made again, since keeping every case would raise the peak of memory.
        again = _Products(run, library, case)
        return Steps(again.launch, again.wait)

    library.profile(steps)
    return products.last, library.download(products.product)


def _error(run: Run, case: Json, pair: int, product: Array, measurement: Json) -> float:
    """Compares Cx with A(Bx) in f64 for a random x, as the binary does."""
    left, right = _factors(run, case, pair, lambda array: array.astype(np.float64))
    probe = np.random.default_rng(run.settings["seed"]).uniform(-1, 1, (right.shape[-1], 1))
    floor = 0.5 * math.sqrt(right.shape[-2] * right.shape[-1] / 27)
    error = relative_error(product @ probe, left @ (right @ probe), floor)
    measurement["error"] = error
    if run.settings["precision"] == "f32" and run.all_tolerances["f32"]["output"] < error <= run.tolerances["output"]:
        run.warn(f"{case['name']}: an error of {error:.1e} shows that f32 ran as TF32", "compare it with TF32 runs")
    return error


def _matmul(run: Run) -> None:
    library = _numpy(run) if run.implementation == "numpy" else _pytorch(run)
    run.settings.pop("variant", None)
    outcomes = [(case, *_time(run, library, case)) for case in run.details["cases"]]
    for outcome, measurement in zip(outcomes, run.record["measurements"], strict=True):
        run.check("products against f64", partial(_error, run, *outcome, measurement), run.tolerances["output"])


if __name__ == "__main__":
    harness.main(_matmul, ("pytorch", "numpy"))
