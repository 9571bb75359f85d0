"""ResNet v1.5 in PyTorch, replaying `resnet --export`."""

from itertools import pairwise

import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval


def convolution(channels: int, filters: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, filters, kernel, stride, padding=kernel // 2, bias=False)


def convolve(layer: nn.Module, maps: Tensor) -> Tensor:
    with operator("conv"):
        convolved: Tensor = layer.forward(maps)
    return convolved


def norm_relu(norm: nn.Module, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
    with operator("norm_relu"):
        normed: Tensor = norm.forward(maps)
        return (normed if shortcut is None else normed.add_(shortcut)).relu_()


class Block(nn.Module):
    """torchvision's `BasicBlock` or `Bottleneck`, at any width."""

    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        inner = outputs // 4 if bottleneck else outputs
        self.conv1 = convolution(inputs, inner, 1) if bottleneck else convolution(inputs, inner, 3, stride)
        self.bn1 = nn.BatchNorm2d(inner)
        self.conv2 = convolution(inner, inner, 3, stride if bottleneck else 1)
        self.bn2 = nn.BatchNorm2d(inner)
        self.bottleneck = bottleneck
        if bottleneck:
            self.conv3 = convolution(inner, outputs, 1)
            self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Sequential | None = None
        if inputs != outputs or stride != 1:
            self.downsample = nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def _shortcut(self, maps: Tensor) -> Tensor:
        if self.downsample is not None:
            projection, norm = self.downsample
            maps = convolve(projection, maps)
            with operator("norm_relu"):
                maps = norm.forward(maps)
        return maps

    def forward(self, maps: Tensor) -> Tensor:
        hidden = convolve(self.conv2, norm_relu(self.bn1, convolve(self.conv1, maps)))
        if self.bottleneck:
            hidden = convolve(self.conv3, norm_relu(self.bn2, hidden))
        return norm_relu(self.bn3 if self.bottleneck else self.bn2, hidden, self._shortcut(maps))


class ResNet(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        inputs = config["embedding_size"]
        self.conv1 = convolution(3, inputs, 7, 2)
        self.bn1 = nn.BatchNorm2d(inputs)
        stages = []
        for stage, (outputs, depth) in enumerate(zip(config["hidden_sizes"], config["depths"], strict=True)):
            first = Block(inputs, outputs, 2 if stage else 1, config["bottleneck"])
            rest = (Block(outputs, outputs, 1, config["bottleneck"]) for _ in range(depth - 1))
            stages.append(nn.Sequential(first, *rest))
            inputs = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, config["classes"])

    def forward(self, images: Tensor) -> Tensor:
        # The images come as [batch, height, width, 3], so this view is channels-last.
        maps = norm_relu(self.bn1, convolve(self.conv1, images.permute(0, 3, 1, 2)))
        with operator("max_pool"):
            maps = functional.max_pool2d(maps, 3, 2, 1)
        maps = self.layer4(self.layer3(self.layer2(self.layer1(maps))))
        with operator("mean_pool"):
            features = functional.adaptive_avg_pool2d(maps, 1).flatten(1)
        with operator("linear"):
            logits: Tensor = self.fc(features)
        return logits


def fold_norms(model: nn.Module) -> None:
    """Moves each batch norm into the convolution before it, as `tuned` does for inference."""
    for parent in list(model.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


class Replayed:
    """Builds the model, and keeps the one setting that the loss needs."""

    label_smoothing = 0.0

    def build(self, run: Run, weights: dict[str, Tensor], _dropout: bool) -> nn.Module:
        self.label_smoothing = run.settings["label_smoothing"]
        model = ResNet(run.details["config"])
        model.load_state_dict(weights)
        weights.clear()
        if run.settings["mode"] == "infer":
            fold_norms(model)
        return model.to(memory_format=torch.channels_last)

    def loss(self, logits: Tensor, batch: training.Batch) -> Tensor:
        return functional.cross_entropy(logits, batch["labels"], label_smoothing=self.label_smoothing)


if __name__ == "__main__":
    replayed = Replayed()
    training.main(training.Twin(replayed.build, lambda model, batch: model(batch["images"]), replayed.loss))
