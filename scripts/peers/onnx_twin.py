"""`onnx` in ONNX Runtime or OpenVINO, on the same file and inputs."""

from pathlib import Path

import harness
import sessions
from harness import OUTPUT_FLOOR, Run, relative_error
from timing import Steps, Work, measure, profile_by_clock


def _infer(run: Run) -> None:
    sessions.require_suitable(run)
    import onnx

    run.note_libraries(run.implementation)
    file, given = Path(run.details["file"]), run.arrays("inputs")
    graph = onnx.load(file, load_external_data=False).graph
    types = {it.name: onnx.helper.tensor_dtype_to_np_dtype(it.type.tensor_type.elem_type) for it in graph.input}
    inputs, names = {name: array.astype(types[name]) for name, array in given.items()}, [it.name for it in graph.output]
    del graph
    session, work = sessions.open_session(run, file), Work(run.settings["batch_size"], run.details["flops"])
    steps = Steps(lambda _: session(inputs))
    measure(run, "infer", "samples", lambda _: work, steps.launch)
    profile_by_clock(run, "graph", lambda: steps)

    def error() -> float:
        expected = run.arrays("reference")
        pairs = [(actual, expected[name]) for name, actual in zip(names, session(inputs), strict=True)]
        return max(relative_error(*pair, OUTPUT_FLOOR) for pair in pairs if pair[0].size or pair[1].size)

    run.check("outputs against cpu stock f32", error, run.tolerances["output"])


if __name__ == "__main__":
    harness.main(_infer, tuple(sessions.RUNTIMES))
