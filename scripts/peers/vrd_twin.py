"""The model of visual relationships in PyTorch, replaying `vrd --export`."""

import torch
import training
from harness import Json, Run
from marks import operator
from resnet_twin import ResNet, fold_norms
from torch import Tensor, nn
from torch.nn import functional

WIDTH, CONFIDENCE_WIDTH, OFFSETS = 500, 100, 8


def dense(layer: nn.Module, x: Tensor) -> Tensor:
    with operator("linear"):
        return functional.relu(layer(x), inplace=True)


class Vrd(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        picture, word_width = config["picture"], config["word_width"]
        self.picture = nn.ModuleList([ResNet(picture), nn.Linear(picture["classes"], WIDTH)] if picture else [])
        self.words = nn.ModuleList(
            [nn.LSTM(word_width, WIDTH, batch_first=True), nn.Linear(WIDTH, WIDTH)] if word_width else []
        )
        self.boxes = nn.Linear(OFFSETS, WIDTH) if config["has_boxes"] else None
        joint = WIDTH * sum(map(bool, (picture, word_width, config["has_boxes"])))
        self.confidence_hidden, self.confidence = nn.Linear(joint, CONFIDENCE_WIDTH), nn.Linear(CONFIDENCE_WIDTH, 1)
        self.hidden = nn.Linear(joint + CONFIDENCE_WIDTH, WIDTH)
        self.predicates = nn.Linear(WIDTH, config["predicates"])

    def forward(self, batch: training.Batch) -> Tensor:
        """The predicates' logits, and then the confidence's."""
        branches = []
        if self.picture:
            branches.append(dense(self.picture[1], self.picture[0](batch["images"]).relu()))
        if self.words:
            with operator("lstm"):
                steps, _ = self.words[0](batch["words"])
            branches.append(dense(self.words[1], steps[:, 1]))
        if self.boxes is not None:
            branches.append(dense(self.boxes, batch["offsets"]))
        joint = torch.cat(branches, 1)
        related = dense(self.confidence_hidden, joint)
        hidden = dense(self.hidden, torch.cat([joint, related], 1))
        with operator("linear"):
            return torch.cat([self.predicates(hidden), self.confidence(related)], 1)


def build(run: Run, weights: dict[str, Tensor], _dropout: bool) -> nn.Module:
    model = Vrd(run.details["config"])
    model.load_state_dict(weights)
    if run.settings["mode"] == "infer":
        fold_norms(model)
    return model.to(memory_format=torch.channels_last)


def loss(logits: Tensor, batch: training.Batch) -> Tensor:
    labels = torch.cat([batch["labels"], batch["related"]], 1)
    return functional.binary_cross_entropy_with_logits(logits, labels) * logits.shape[1]


if __name__ == "__main__":
    training.main(training.Twin(build, lambda model, batch: model(batch), loss))
