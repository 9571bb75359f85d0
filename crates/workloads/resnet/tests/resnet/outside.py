"""Holds exports of `resnet` to the published implementations, and saves small models as they do.

usage: outside.py save FOLDER | transformers (MODEL EXPORT)... | torchvision (PRESET EXPORT)... | pixels MODEL... IMAGE
"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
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
    noise = torch.randint(256, (12, 17, 3), dtype=torch.uint8).numpy()
    for name in "ab":
        Path(folder, "pictures", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).resize((101, 67)).save(Path(folder, "pictures", name, "1.png"))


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


def prepared(model: Path, image: Image.Image) -> torch.Tensor:
    """By the model's own processor, or by the steps of timm's `transforms_imagenet_eval`."""
    from torchvision.transforms import functional
    from transformers import AutoImageProcessor

    timm = json.loads((model / "config.json").read_text()).get("pretrained_cfg")
    if timm is None:
        return AutoImageProcessor.from_pretrained(model)(image, return_tensors="pt")["pixel_values"][0]
    size = timm["input_size"][1]
    sides = [int(size / timm["crop_pct"])] * (2 if timm["crop_mode"] == "squash" else 1)
    values = functional.to_tensor(functional.center_crop(functional.resize(image, sides), size))
    return functional.normalize(values, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def pixels(*paths: str) -> None:
    for model in map(Path, paths[:-1]):
        ours = load_file(model / "export/batches.safetensors")["0/0/images"][0].permute(2, 0, 1)
        theirs = prepared(model, Image.open(paths[-1]))
        # In levels of 255.
        error = 255 * (ours - theirs).abs().max() / (theirs.max() - theirs.min())
        print(f"{model}: pixels differ by {error:.1f}")
        assert ours.shape == theirs.shape and error < 3, model


ACTIONS = {"save": save, "transformers": with_transformers, "torchvision": with_torchvision, "pixels": pixels}
ACTIONS[sys.argv[1]](*sys.argv[2:])
