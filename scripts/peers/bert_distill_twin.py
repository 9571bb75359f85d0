"""Distillation in PyTorch, replaying `bert-distill --export`."""

from dataclasses import dataclass
from typing import Self

import bert
import bert_glue_twin
import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional

# Scores up to this are padding, and are compared as zeros, as in TinyBERT.
PADDING_SCORE = -100.0


@dataclass
class Trace:
    logits: Tensor
    states: list[Tensor]
    scores: list[Tensor]


class Distillation(nn.Module):
    """The student, with a teacher unless the run is one of inference."""

    def __init__(self, config: Json, exported: Json, has_teacher: bool) -> None:
        super().__init__()
        self.recipe: Json = exported["recipe"]
        self.bert = bert.Bert(config, exported["head"])
        widths = config["hidden_size"], exported["teacher"]["hidden_size"]
        self.projection = nn.Linear(*widths) if self.recipe["hidden"] else None
        self.teacher = bert.Bert(exported["teacher"], exported["head"]).requires_grad_(False) if has_teacher else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.teacher:
            self.teacher.eval()
        return self

    def _trace(self, model: bert.Bert, batch: training.Batch) -> Trace:
        """Keeps the embeddings, and the last of the layers that go with each of the student's."""
        stride = max(len(model.layers) // len(self.bert.layers), 1)
        visible = bert.visible_keys(batch["ids"], batch.get("lengths"))
        hidden = model.embeddings(batch["ids"], batch["segments"])
        states = [hidden] if self.recipe["hidden"] else []
        scores: list[Tensor] = []
        for number, layer in enumerate(model.layers, start=1):
            is_compared = number % stride == 0
            hidden = layer(hidden, visible, scores if is_compared and self.recipe["attention"] else None)
            if is_compared and self.recipe["hidden"]:
                states.append(hidden)
        return Trace(model.classify(hidden), states, scores)

    def forward(self, batch: training.Batch) -> Tensor:
        """The student's logits, the teacher's, and each example's weighted layer-wise losses."""
        if self.teacher is None:
            return bert.forward(self.bert, batch)
        with torch.no_grad():
            taught = self._trace(self.teacher, batch)
        own = self._trace(self.bert, batch)
        layer_wise = own.logits.new_zeros(len(own.logits), dtype=torch.float32)
        if self.projection:
            for state, goal in zip(own.states, taught.states, strict=True):
                layer_wise += self.recipe["hidden"] * _errors(bert.dense(self.projection, state), goal)
        for pair in zip(own.scores, taught.scores, strict=True):
            layer_wise += self.recipe["attention"] * _errors(*(it.masked_fill(it <= PADDING_SCORE, 0) for it in pair))
        return torch.cat([own.logits.float(), taught.logits.float(), layer_wise[:, None]], dim=1)


def _errors(actual: Tensor, goal: Tensor) -> Tensor:
    with operator("loss"):
        return functional.mse_loss(actual, goal, reduction="none").flatten(1).mean(1)


class Twin:
    """Keeps the recipe from the building of the model for its loss."""

    recipe: Json

    def build(self, run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
        exported, has_teacher = run.details["config"], (run.export / "frozen.safetensors").exists()
        self.recipe = exported["recipe"]
        if has_teacher:
            weights.update({f"teacher.{name}": torch.from_numpy(it) for name, it in run.arrays("frozen").items()})
        return bert.load(lambda: Distillation(bert.configuration(run, dropout), exported, has_teacher), weights)

    def loss(self, outputs: Tensor, batch: training.Batch) -> Tensor:
        own, taught = outputs[:, :-1].chunk(2, dim=1)
        soft, hard, temperature = (self.recipe[name] for name in ("soft", "hard", "temperature"))
        if own.shape[1] == 1:
            soft, hard = 0.0, soft + hard
        loss = outputs[:, -1].mean()
        if soft:
            shares = (taught.detach() / temperature).softmax(1)
            loss = loss + soft * functional.cross_entropy(own / temperature, shares) / own.shape[1]
        if hard:
            loss = loss + hard * bert_glue_twin.loss(own, batch)
        return loss


if __name__ == "__main__":
    twin = Twin()
    training.main(training.Twin(twin.build, lambda model, batch: model(batch), twin.loss, bert.prepare))
