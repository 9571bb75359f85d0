"""An ONNX file in int8, by ONNX Runtime's own tools. Weights have a scale for each channel."""

import logging
from pathlib import Path

from harness import Array

CALIBRATION_BATCHES = 10


class _Batches:
    def __init__(self, batches: list[dict[str, Array]]) -> None:
        self.batches = iter(batches[:CALIBRATION_BATCHES])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.batches, None)


def quantize(source: Path, target: Path, runtime: str, batches: list[dict[str, Array]]) -> None:
    import onnx
    from onnxruntime import quantization

    graph = onnx.load(source, load_external_data=False).graph
    weights, inputs = {it.name for it in graph.initializer}, {it.name for it in graph.input}
    has_convolutions = any(node.op_type == "Conv" for node in graph.node)
    # It advises a step that only matters for graphs with sizes that it cannot infer.
    logging.disable(logging.WARNING)
    try:
        # With all eight bits of the weights, sums saturate on a processor without VNNI. Seven are as fast.
        if runtime == "onnxruntime" and not has_convolutions:
            # Its advice for transformers: each batch's activations are scaled as it runs.
            quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True)
            return
        products = [it.name for it in graph.node if it.op_type == "MatMul" and it.input[1] in weights]
        quantization.quantize_static(
            source,
            target,
            _Batches([{name: array for name, array in it.items() if name in inputs} for it in batches]),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=None if has_convolutions else products,
            extra_options={} if has_convolutions else {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
    finally:
        logging.disable(logging.NOTSET)
