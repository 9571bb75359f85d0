"""Times a model's PyTorch twin, or holds Burnmark's results to it."""

from typing import NoReturn

import compiling
import harness
import parity
import profiling
import runtimes
from failures import require_known
from harness import INT8_OUTPUT_FLOOR, OUTPUT_FLOOR, Run, relative_error
from replay import Batch, Replay, Twin
from timing import Steps, measure
from torch_device import join_ranks

__all__ = ["REPLAYS", "Batch", "Twin", "benchmark", "hold_to_twin", "main"]

REPLAYS: dict[str, type[Replay]] = {
    "pytorch": Replay,
    compiling.IMPLEMENTATION: compiling.CompiledReplay,
    **runtimes.REPLAYS,
}


@compiling.needing_tools()
def benchmark(twin: Twin, run: Run) -> None:
    mode = run.settings["mode"]
    require_known("mode", mode, ("train", "infer"))
    trains, replay = mode == "train", REPLAYS[run.implementation](twin, run, dropout=True)
    replay.whole.train(trains)
    if not trains:
        replay.lower_weights()
    if run.ranks > 1:
        join_ranks(run)
        if trains:
            replay.share_gradients()
            run.cleanup.callback(setattr, replay, "parallel", None)
    steps = Steps(replay.train, replay.read_loss) if trains else Steps(replay.infer, replay.read_outputs)
    measure(
        run,
        mode,
        run.details["unit"],
        replay.work,
        steps.launch,
        steps.wait,
        replay.phases,
        replay.cold_steps_per_shape,
    )
    profiling.afterwards(run, lambda: steps)

    def error() -> float:
        outputs = replay.first_outputs(replay.fresh_pass(dropout=False) if trains else replay.whole)
        floor = INT8_OUTPUT_FLOOR if run.settings["precision"] == "int8" else OUTPUT_FLOOR
        return relative_error(outputs[run.details["reference_rows"]], run.arrays("reference")["outputs"], floor)

    run.check("outputs against cpu stock f32", error, run.tolerances["output"])


@compiling.needing_tools()
def hold_to_twin(twin: Twin, run: Run) -> None:
    parity.compare(twin, run, REPLAYS[run.implementation])


def main(twin: Twin) -> NoReturn:
    harness.main(lambda run: benchmark(twin, run), tuple(REPLAYS), lambda run: hold_to_twin(twin, run))
