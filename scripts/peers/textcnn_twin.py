"""TextCNN in PyTorch, replaying `textcnn --export`."""

import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional


class TextCnn(nn.Module):
    def __init__(self, config: Json, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config["words"], config["width"]).requires_grad_(not config["is_frozen"])
        self.convs = nn.ModuleList(nn.Conv1d(config["width"], config["filters"], size) for size in config["windows"])
        self.output = nn.Linear(len(self.convs) * config["filters"], config["classes"])
        self.dropout = dropout

    def forward(self, ids: Tensor, start_bias: Tensor) -> Tensor:
        with operator("embedding"):
            words = self.embedding.forward(ids).transpose(1, 2).contiguous()
        features = []
        for conv in self.convs:
            with operator("text_conv"):
                maps = conv.forward(words)
                features.append((maps + start_bias[:, None, : maps.shape[2]]).max(2).values.relu())
        with operator("linear"):
            return self.output.forward(functional.dropout(torch.cat(features, 1), self.dropout, self.training))


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    config = run.details["config"]
    model = TextCnn(config, config["dropout"] if dropout else 0.0)
    model.load_state_dict(weights)
    return model


if __name__ == "__main__":
    training.main(
        training.Twin(
            build,
            forward=lambda model, batch: model(batch["ids"], batch["start_bias"]),
            loss=lambda logits, batch: functional.cross_entropy(logits, batch["labels"]),
        )
    )
