"""The Temporal Fusion Transformer in PyTorch, replaying `tft --export`."""

import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-3


def dense(layer: nn.Linear, x: Tensor) -> Tensor:
    with operator("linear"):
        return layer.forward(x)


class Gate(nn.Module):
    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(width, 2 * outputs), nn.LayerNorm(outputs, EPSILON), dropout

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        with operator("dropout"):
            x = functional.dropout(x, self.dropout, self.training)
        x = dense(self.linear, x)
        with operator("glu"):
            x = functional.glu(x)
        with operator("add_norm"):
            return self.norm.forward(x + residual)


class GatedResidual(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, has_context: bool, dropout: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, width)
        self.context = nn.Linear(width, width) if has_context else None
        self.gate = Gate(width, outputs, dropout)
        self.skip = nn.Linear(inputs, outputs) if inputs != outputs else None

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        hidden = dense(self.first, x)
        if self.context is not None and context is not None:
            hidden = hidden + dense(self.context, context)[:, None]
        with operator("elu"):
            hidden = functional.elu(hidden)
        return self.gate.forward(dense(self.second, hidden), x if self.skip is None else dense(self.skip, x))


class Selection(nn.Module):
    def __init__(self, variables: int, width: int, has_context: bool, dropout: float) -> None:
        super().__init__()
        self.joint = GatedResidual(variables * width, width, variables, has_context, dropout) if variables > 1 else None
        self.each = nn.ModuleList(GatedResidual(width, width, width, False, dropout) for _ in range(variables))

    def forward(self, variables: list[Tensor], context: Tensor | None = None) -> Tensor:
        parts: list[Tensor] = [block(variable) for block, variable in zip(self.each, variables, strict=True)]
        if self.joint is None:
            return parts[0]
        weights = self.joint.forward(torch.cat(variables, -1), context).softmax(-1).split(1, -1)
        with operator("add_scaled"):
            total: Tensor = parts[0] * weights[0]
            for part, weight in zip(parts[1:], weights[1:], strict=True):
                total = torch.addcmul(total, part, weight)
        return total


def looked_up(tables: nn.ModuleList, ids: Tensor) -> list[Tensor]:
    with operator("embedding"):
        return [table(column) for table, column in zip(tables, ids.unbind(-1), strict=True)]


class Tft(nn.Module):
    def __init__(self, config: Json, dropout: float) -> None:
        super().__init__()
        width, known, self.heads = config["width"], config["known"], config["heads"]
        self.statics = nn.ModuleList(nn.Embedding(count, width) for count in config["categories"])
        self.calendar = nn.ModuleList(nn.Embedding(count, width) for count in (config["season"], 7))
        self.reals = nn.ModuleList(nn.Linear(1, width) for _ in range(2 + known))
        self.static_selection = Selection(len(self.statics), width, False, dropout)
        self.contexts = nn.ModuleList(GatedResidual(width, width, width, False, dropout) for _ in range(4))
        self.past_selection, self.future_selection = (Selection(own + known, width, True, dropout) for own in (4, 3))
        self.encoder, self.decoder = (nn.LSTM(width, width, batch_first=True) for _ in range(2))
        self.lstm_gate, self.attention_gate, self.output_gate = (Gate(width, width, dropout) for _ in range(3))
        self.enrichment = GatedResidual(width, width, width, True, dropout)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.value = nn.Linear(width, width // self.heads)
        self.attention_output = nn.Linear(width // self.heads, width)
        self.positionwise = GatedResidual(width, width, width, False, dropout)
        self.quantiles = nn.Linear(width, 3)

    def _variables(self, reals: Tensor, calendar: Tensor) -> list[Tensor]:
        layers = list(self.reals)[-reals.shape[2] :]
        with operator("linear"):
            embedded = [layer(column) for layer, column in zip(layers, reals.split(1, 2), strict=True)]
        return embedded + looked_up(self.calendar, calendar)

    def _attend(self, queries: Tensor, every: Tensor) -> Tensor:
        query, key = (
            it.unflatten(2, (self.heads, -1)).transpose(1, 2) for it in (self.query(queries), self.key(every))
        )
        horizon, steps = query.shape[2], key.shape[2]
        seen = query.new_ones(horizon, steps, dtype=torch.bool).tril(steps - horizon)
        with operator("attention"):
            each = functional.scaled_dot_product_attention(query, key, self.value(every)[:, None].expand_as(key), seen)
        return dense(self.attention_output, each.mean(1))

    def forward(self, batch: training.Batch) -> Tensor:
        statics = self.static_selection.forward(looked_up(self.statics, batch["statics"]))
        selecting, enriching, hidden, cells = (block(statics) for block in self.contexts)
        past = self.past_selection.forward(self._variables(batch["past_reals"], batch["past_calendar"]), selecting)
        variables = self._variables(batch["future_reals"], batch["future_calendar"])
        future = self.future_selection.forward(variables, selecting)
        with operator("lstm"):
            encoded, state = self.encoder(past, (hidden[None], cells[None]))
            decoded, _ = self.decoder(future, state)
        temporal = self.lstm_gate.forward(torch.cat([encoded, decoded], 1), torch.cat([past, future], 1))
        enriched = self.enrichment.forward(temporal, enriching)
        queries = enriched[:, past.shape[1] :]
        x = self.attention_gate.forward(self._attend(queries, enriched), queries)
        x = self.output_gate.forward(self.positionwise.forward(x), temporal[:, past.shape[1] :])
        return dense(self.quantiles, x).flatten(1)


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    config = run.details["config"]
    model = Tft(config, config["dropout"] if dropout else 0.0)
    model.load_state_dict(weights)
    return model


def quantile_loss(forecasts: Tensor, batch: training.Batch) -> Tensor:
    quantiles = torch.linspace(0.1, 0.9, 3, device=forecasts.device)
    shortfall = batch["labels"].reshape(-1, 1) - forecasts.reshape(-1, 3)
    return torch.maximum(quantiles * shortfall, (quantiles - 1) * shortfall).sum(1).mean()


if __name__ == "__main__":
    training.main(training.Twin(build, lambda model, batch: model(batch), quantile_loss))
