"""Writes ONNX files for the tests into a folder: `exports`, `full-size` or `faulty`."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ACTION, FOLDER = sys.argv[1], Path(sys.argv[2])
FOLDER.mkdir(parents=True, exist_ok=True)


def export(name, model, inputs, **options):
    import torch

    # Fresh norms and biases would hide a term that was left out.
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.add_(torch.rand_like(tensor) * 0.2)
        elif tensor.is_floating_point() and not tensor.any():
            tensor.normal_(std=0.02)
    axes = {key: {0: "batch", 1: "length"} if it.ndim == 2 else {0: "batch"} for key, it in inputs.items()}
    options = (
        options | {"dynamic_axes": axes} if "opset_version" in options else {"dynamic_shapes": list(axes.values())}
    )
    with warnings.catch_warnings(action="ignore"):
        arguments = (model.eval(), tuple(inputs.values()), FOLDER / f"{name}.onnx")
        torch.onnx.export(*arguments, input_names=list(inputs), verbose=False, **options)


def exports(is_small):
    import torch
    import transformers
    from torchvision import models

    class Encoder(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    torch.manual_seed(0)
    images = {"images": torch.rand(2, 3, *[32 if is_small else 224] * 2)}
    tokens = {"ids": torch.ones(2, 12).long(), "mask": torch.ones(2, 12).long()}
    old = {"dynamo": False, "opset_version": 13}
    if is_small:
        sizes = {
            "vocab_size": 50,
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 48,
        }
        bert = Encoder(transformers.BertModel(transformers.BertConfig(**sizes, initializer_range=0.2)))
        export("bert", bert, tokens)
        export("bert-14", bert, tokens, **old | {"opset_version": 14})
        export("vit", models.VisionTransformer(32, 8, 2, 2, 32, 48, num_classes=10), images)
        export(
            "resnet-13", models.ResNet(models.resnet.BasicBlock, [1] * 4, 10), images, **old, do_constant_folding=False
        )
        export("mobilenet-13", models.MobileNetV2(10, 0.5, [[1, 16, 1, 1], [3, 24, 2, 2]]), images, **old)
        return
    export("resnet-50", models.resnet50(), images)
    export("mobilenet-v2", models.mobilenet_v2(), images)
    export("vit-b-16", models.vit_b_16(), images)
    export("bert-base", Encoder(transformers.BertModel(transformers.BertConfig())), tokens)


def faulty():
    def save(name, nodes, weights=(), opset=17):
        x, y = (helper.make_tensor_value_info(it, TensorProto.FLOAT, ["batch", 4]) for it in "xy")
        graph = helper.make_graph(nodes, name, [x], [y], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        (FOLDER / "models" / f"{name}.onnx").write_bytes(model.SerializeToString())

    def external(location, dims=(4,), **more):
        tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, data_location=TensorProto.EXTERNAL)
        for key, value in {"location": location, **more}.items():
            tensor.external_data.add(key=key, value=str(value))
        return [tensor]

    def ints(name, *values):
        return numpy_helper.from_array(np.array(values, np.int64), name)

    (FOLDER / "models").mkdir()
    node, add = helper.make_node, [helper.make_node("Add", ["x", "w"], ["y"])]
    for place in (FOLDER / "outside.bin", FOLDER / "models/inside.bin"):
        place.write_bytes(np.arange(4, dtype=np.float32).tobytes())
    (FOLDER / "models/link.bin").symlink_to("../outside.bin")
    save("sound", add, external("inside.bin"))
    save("parent", add, external("../outside.bin"))
    save("absolute", add, external(FOLDER.absolute() / "outside.bin"))
    save("link", add, external("link.bin"))
    save("missing", add, external("gone.bin"))
    save("short", add, external("inside.bin", dims=[2**30]))
    save("offset", add, external("inside.bin", offset=2**63))
    save("hollow", add, [TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2**30])])
    save("negative", add, [TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[-1])])
    save("half", add, [numpy_helper.from_array(np.ones(4, np.float16), "w")])
    save("mismatch", add, [numpy_helper.from_array(np.ones(3, np.float32), "w")])
    save("cycle", [node("Add", ["x", "y"], ["y"])])
    save("bomb", [node("ConstantOfShape", ["shape"], ["w"]), *add], [ints("shape", 2**28, 4)])
    save("vast", [node("Expand", ["x", "shape"], ["y"])], [ints("shape", 2**20, 2**20, 4)])
    save("index", [node("Gather", ["x", "at"], ["y"], axis=1)], [ints("at", 0, 9)])
    save(
        "unknown",
        [node("LSTM", ["x"], ["a"]), node("TopK", ["a"], ["b"]), node("Gelu", ["b"], ["y"], domain="com.microsoft")],
    )
    save("ancient", [node("Relu", ["x"], ["y"])], opset=7)
    whole = (FOLDER / "models/mismatch.onnx").read_bytes()
    (FOLDER / "models/cut.onnx").write_bytes(whole[: len(whole) // 2])
    (FOLDER / "models/empty.onnx").write_bytes(b"")
    onnx.checker.check_model(FOLDER / "models/sound.onnx")


faulty() if ACTION == "faulty" else exports(ACTION == "exports")
