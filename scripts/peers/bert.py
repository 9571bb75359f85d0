"""BERT and DistilBERT in PyTorch, with the names that Burnmark gives their weights."""

from collections.abc import Callable
from typing import TypeVar

import torch
from harness import Json, Run
from torch import Tensor, nn
from torch.nn import functional

Model = TypeVar("Model", bound=nn.Module)


class Embeddings(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.words = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(config["max_positions"], width)
        self.segments = nn.Embedding(config["segment_types"], width) if config["segment_types"] else None
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.dropout = nn.Dropout(config["hidden_dropout"])

    def forward(self, ids: Tensor, segments: Tensor) -> Tensor:
        summed = self.words(ids).add_(self.positions.weight[: ids.shape[1]])
        if self.segments is not None:
            summed += self.segments(segments)
        embedded: Tensor = self.dropout(self.norm(summed))
        return embedded


class Layer(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.intermediate = nn.Linear(width, inner)
        self.output = nn.Linear(inner, width)
        self.output_norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.heads, self.probability_dropout = config["heads"], config["attention_dropout"]
        self.attention_dropout = nn.Dropout(config["hidden_dropout"] if config["architecture"] == "bert" else 0.0)
        self.output_dropout = nn.Dropout(config["hidden_dropout"])

    def _attend(self, hidden: Tensor, visible: Tensor, scores: list[Tensor] | None) -> Tensor:
        query, key, value = (
            projection(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        if scores is not None:
            scores.append((query @ key.transpose(2, 3) / query.shape[3] ** 0.5).masked_fill(~visible, -1e4))
        dropout = self.probability_dropout if self.training else 0.0
        return functional.scaled_dot_product_attention(query, key, value, visible, dropout).transpose(1, 2).flatten(2)

    def forward(self, hidden: Tensor, visible: Tensor, scores: list[Tensor] | None = None) -> Tensor:
        """Adds its attention scores before softmax to `scores`, if given."""
        attended = self.attention_output(self._attend(hidden, visible, scores))
        hidden = self.attention_norm(self.attention_dropout(attended) + hidden)
        fed = self.output(functional.gelu(self.intermediate(hidden)))
        output: Tensor = self.output_norm(self.output_dropout(fed) + hidden)
        return output


class Bert(nn.Module):
    """Gives the sequence head's logits, or each sequence's start logits followed by its end logits."""

    def __init__(self, config: Json, head: Json) -> None:
        super().__init__()
        width, spans = config["hidden_size"], head["kind"] == "span"
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["layers"]))
        self.pooler = None if spans else nn.Linear(width, width)
        self.activation = torch.tanh if config["architecture"] == "bert" else torch.relu
        self.dropout = nn.Dropout(config["span_dropout" if spans else "head_dropout"])
        self.head = nn.Linear(width, head.get("outputs", 2))

    def encode(self, ids: Tensor, segments: Tensor, lengths: Tensor) -> Tensor:
        visible = visible_keys(ids, lengths)
        hidden: Tensor = self.embeddings(ids, segments)
        for layer in self.layers:
            hidden = layer(hidden, visible)
        return hidden

    def classify(self, hidden: Tensor) -> Tensor:
        features = self.activation(self.pooler(hidden[:, 0])) if self.pooler else hidden
        logits: Tensor = self.head(self.dropout(features))
        return logits if self.pooler else logits.transpose(1, 2).flatten(1)

    def forward(self, ids: Tensor, segments: Tensor, lengths: Tensor) -> Tensor:
        return self.classify(self.encode(ids, segments, lengths))


def visible_keys(ids: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], device=ids.device) < lengths[:, None, None, None]


def configuration(run: Run, dropout: bool) -> Json:
    exported = run.details["config"]["bert"]
    return {key: 0.0 if key.endswith("dropout") and not dropout else value for key, value in exported.items()}


def load(make: Callable[[], Model], weights: dict[str, Tensor]) -> Model:
    with torch.device("meta"):
        model = make()
    # One at a time into PyTorch's aligned memory, so that loading does not set the peak.
    model.load_state_dict({name: weights.pop(name).clone() for name in list(weights)}, assign=True)
    return model


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    return load(lambda: Bert(configuration(run, dropout), run.details["config"]["head"]), weights)


def forward(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    outputs: Tensor = model(batch["ids"], batch["segments"], batch["lengths"])
    return outputs
