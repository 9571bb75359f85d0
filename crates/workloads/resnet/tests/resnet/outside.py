"""Holds exports of `resnet` to the published implementations, and saves small models as they do.

usage: outside.py save FOLDER | transformers (MODEL EXPORT)... | torchvision (PRESET EXPORT)...
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file


def save(folder):
    """A classifier and two bare models, all with running statistics that matter."""
    from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel

    torch.manual_seed(0)
    sizes = {"embedding_size": 16, "depths": [1, 2, 1, 1]}
    models = {
        "bottleneck": ResNetForImageClassification(ResNetConfig(hidden_sizes=[64, 64, 72, 80], num_labels=12, **sizes)),
        "bare": ResNetModel(ResNetConfig(hidden_sizes=[16, 16, 24, 32], layer_type="basic", **sizes)),
        "deep": ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[32] * 4, depths=[3, 4, 6, 3])),
    }
    for name, model in models.items():
        # A quiet last norm in each block, as in trained networks. At 1, rounding grows with every update.
        for block in model.modules():
            if hasattr(block, "shortcut"):
                block.layer[-1].normalization.weight.data.fill_(0.3)
        model(torch.randn(4, 3, 64, 64) + 1)
        model.save_pretrained(Path(folder, name))


def compare(forward, export):
    rows = json.loads(Path(export, "export.json").read_text())["details"]["reference_rows"]
    images = load_file(Path(export, "batches.safetensors"))["0/0/images"].permute(0, 3, 1, 2)
    ours = load_file(Path(export, "reference.safetensors"))["outputs"]
    with torch.inference_mode():
        theirs = forward(images[rows])
    error = (ours - theirs).norm() / theirs.norm()
    print(f"{export}: logits differ by {error:.1e}")
    assert ours.shape == theirs.shape and error < 1e-4


def with_transformers(*pairs):
    from transformers import ResNetForImageClassification

    for name, export in zip(pairs[::2], pairs[1::2], strict=True):
        model, report = ResNetForImageClassification.from_pretrained(name, output_loading_info=True)
        assert not [key for key in report["missing_keys"] if "num_batches" not in key], report
        compare(lambda images, model=model: model.eval()(images).logits, export)


def with_torchvision(*pairs):
    import torchvision

    for preset, export in zip(pairs[::2], pairs[1::2], strict=True):
        model = torchvision.models.get_model(preset).eval()
        model.load_state_dict(load_file(Path(export, "weights.safetensors")))
        compare(model, export)


{"save": save, "transformers": with_transformers, "torchvision": with_torchvision}[sys.argv[1]](*sys.argv[2:])
