"""BERT and DistilBERT in PyTorch, with the names that Burnmark gives their weights."""

from collections.abc import Callable
from typing import TypeVar

import torch
from failures import require_known
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional

Model = TypeVar("Model", bound=nn.Module)


def dense(layer: nn.Linear, features: Tensor) -> Tensor:
    with operator("linear"):
        output: Tensor = layer.forward(features)
    return output


def _table(rows: int, width: int) -> nn.Embedding:
    # Given no weight, it would draw one, which on the meta device imports torch._dynamo.
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width))


class Embeddings(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.words = _table(config["vocab_size"], width)
        self.positions = _table(config["max_positions"], width)
        self.segments = _table(config["segment_types"], width) if config["segment_types"] else None
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.dropout = nn.Dropout(config["hidden_dropout"])

    def forward(self, ids: Tensor, segments: Tensor) -> Tensor:
        with operator("embedding"):
            summed = self.words(ids).add_(self.positions.weight[: ids.shape[1]])
            if self.segments is not None:
                summed += self.segments(segments)
        with operator("add_norm"):
            normed = self.norm(summed)
        with operator("dropout"):
            embedded: Tensor = self.dropout(normed)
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

    def _attend(self, hidden: Tensor, visible: Tensor | None, scores: list[Tensor] | None) -> Tensor:
        projected = [dense(projection, hidden) for projection in (self.query, self.key, self.value)]
        with operator("attention"):
            query, key, value = (it.unflatten(2, (self.heads, -1)).transpose(1, 2) for it in projected)
            if scores is not None:
                score = query @ key.transpose(2, 3) / query.shape[3] ** 0.5
                scores.append(score if visible is None else score.masked_fill(~visible, -1e4))
            dropout = self.probability_dropout if self.training else 0.0
            attended = functional.scaled_dot_product_attention(query, key, value, visible, dropout)
            return attended.transpose(1, 2).flatten(2)

    def forward(self, hidden: Tensor, visible: Tensor | None, scores: list[Tensor] | None = None) -> Tensor:
        """Adds its attention scores before softmax to `scores`, if given."""
        attended = dense(self.attention_output, self._attend(hidden, visible, scores))
        with operator("add_norm"):
            hidden = self.attention_norm.forward(self.attention_dropout.forward(attended) + hidden)
        with operator("feed_forward"):
            fed = self.output.forward(functional.gelu(self.intermediate.forward(hidden)))
        with operator("add_norm"):
            output: Tensor = self.output_norm.forward(self.output_dropout.forward(fed) + hidden)
        return output


class Bert(nn.Module):
    """Gives the sequence head's logits, or each sequence's start logits followed by its end logits."""

    def __init__(self, config: Json, head: Json) -> None:
        super().__init__()
        require_known("architecture", config["architecture"], ("bert", "distilbert"))
        require_known("head", head["kind"], ("sequence", "span", "pretraining"))
        width, spans = config["hidden_size"], head["kind"] == "span"
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["layers"]))
        self.pooler = None if spans else nn.Linear(width, width)
        self.activation = torch.tanh if config["architecture"] == "bert" else torch.relu
        self.pooler_dropout = config.get("pooler_dropout", 0.0)
        self.dropout = nn.Dropout(config["span_dropout" if spans else "head_dropout"])
        self.head = nn.Linear(width, head.get("outputs", 2))

    def encode(self, ids: Tensor, segments: Tensor, lengths: Tensor | None) -> Tensor:
        visible = visible_keys(ids, lengths)
        hidden: Tensor = self.embeddings(ids, segments)
        for layer in self.layers:
            hidden = layer(hidden, visible)
        return hidden

    def classify(self, hidden: Tensor) -> Tensor:
        features = hidden[:, 0] if self.pooler else hidden
        if self.pooler:
            if self.pooler_dropout:
                with operator("dropout"):
                    features = functional.dropout(features, self.pooler_dropout, self.training)
            features = self.activation(dense(self.pooler, features))
        with operator("dropout"):
            features = self.dropout(features)
        logits = dense(self.head, features)
        return logits if self.pooler else logits.transpose(1, 2).flatten(1)

    def forward(self, ids: Tensor, segments: Tensor, lengths: Tensor | None) -> Tensor:
        return self.classify(self.encode(ids, segments, lengths))


def prepare(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drops the lengths where nothing is padded: any mask keeps PyTorch from its flash attention."""
    is_padded = bool((batch["lengths"] < batch["ids"].shape[1]).any())
    return {name: tensor for name, tensor in batch.items() if is_padded or name != "lengths"}


def visible_keys(ids: Tensor, lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else torch.arange(ids.shape[1], device=ids.device) < lengths[:, None, None, None]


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
    outputs: Tensor = model(batch["ids"], batch["segments"], batch.get("lengths"))
    return outputs
