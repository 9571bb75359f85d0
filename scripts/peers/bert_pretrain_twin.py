"""BERT's pre-training in PyTorch, replaying `bert-pretrain --export`."""

import bert
import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional

# The word of a slot that is not in use.
UNUSED = -1


class WordHead(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.dense = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.bias = nn.Parameter(torch.empty(config["vocab_size"]))

    def forward(self, hidden: Tensor, table: Tensor) -> Tensor:
        hidden = functional.gelu(bert.dense(self.dense, hidden))
        with operator("layer_norm"):
            hidden = self.norm(hidden)
        with operator("linear"):
            return functional.linear(hidden, table, self.bias)


class Pretraining(bert.Bert):
    def __init__(self, config: Json) -> None:
        super().__init__({**config, "head_dropout": 0.0}, {"kind": "pretraining"})
        self.word_head = WordHead(config)


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    return bert.load(lambda: Pretraining(bert.configuration(run, dropout)), weights)


def forward(model: nn.Module, batch: training.Batch) -> Tensor:
    """Each slot's loss, then the two next-sentence logits. Words are predicted at the slots alone."""
    assert isinstance(model, Pretraining)
    hidden, words = model.encode(batch["ids"], batch["segments"], batch.get("lengths")), batch["words"]
    picked = hidden.gather(1, batch["positions"][:, :, None].expand(-1, -1, hidden.shape[2]))
    logits = model.word_head(picked.flatten(0, 1), model.embeddings.words.weight)
    with operator("loss"):
        losses = functional.cross_entropy(logits, words.flatten(), ignore_index=UNUSED, reduction="none")
    return torch.cat([losses.view_as(words), model.classify(hidden).float()], dim=1)


def loss(outputs: Tensor, batch: training.Batch) -> Tensor:
    words = outputs[:, :-2].sum() / (batch["words"] != UNUSED).sum().clamp(min=1)
    return words + functional.cross_entropy(outputs[:, -2:], batch["next"])


if __name__ == "__main__":
    training.main(training.Twin(build, forward, loss, bert.prepare))
