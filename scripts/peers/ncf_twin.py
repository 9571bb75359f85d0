"""NeuMF in PyTorch, replaying `ncf --export`."""

from itertools import pairwise

import torch
import training
from harness import Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional


class NeuMf(nn.Module):
    def __init__(self, users: int, items: int, factors: int, layers: list[int], dropout: float) -> None:
        super().__init__()
        self.mf_user_embed = nn.Embedding(users, factors)
        self.mf_item_embed = nn.Embedding(items, factors)
        self.mlp_user_embed = nn.Embedding(users, layers[0] // 2)
        self.mlp_item_embed = nn.Embedding(items, layers[0] // 2)
        self.mlp = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(layers))
        self.output = nn.Linear(factors + layers[-1], 1)
        self.dropout = dropout

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        with operator("embedding"):
            factors = self.mf_user_embed.forward(users) * self.mf_item_embed.forward(items)
        with operator("embedding"):
            hidden = torch.cat([self.mlp_user_embed.forward(users), self.mlp_item_embed.forward(items)], dim=1)
        for layer in self.mlp:
            with operator("linear"):
                hidden = functional.dropout(layer.forward(hidden).relu_(), self.dropout, self.training)
        both = torch.cat([factors, hidden], dim=1)
        with operator("linear"):
            logits: Tensor = self.output.forward(both)
        return logits


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    users, items = (len(weights[f"mf_{side}_embed.weight"]) for side in ("user", "item"))
    settings = run.settings
    model = NeuMf(users, items, settings["factors"], settings["layers"], settings["dropout"] if dropout else 0.0)
    model.load_state_dict(weights)
    return model


if __name__ == "__main__":
    training.main(
        training.Twin(
            build,
            forward=lambda model, batch: model(batch["users"], batch["items"]),
            loss=lambda logits, batch: functional.binary_cross_entropy_with_logits(logits, batch["labels"]),
        )
    )
