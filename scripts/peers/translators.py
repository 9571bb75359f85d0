"""nmt's two models in PyTorch. Each decodes whole sentences, or with a `state` one step at a time."""

import math
from dataclasses import dataclass

import torch
from harness import Json
from marks import operator
from torch import Tensor, nn
from torch.nn import functional

PADDING = -1e4
# As in the binary: the longest source's limit, and a bucket.
POSITIONS = 2 * 512 + 5 + 64


@dataclass
class Memory:
    """The encoded sources: what the decoder attends to, and the bias that hides their padding."""

    tensors: list[Tensor]
    bias: Tensor


# What a search carries from step to step, by layer. Each tensor has a row for each hypothesis.
State = dict[int, list[Tensor]]


def dense(layer: nn.Linear, x: Tensor) -> Tensor:
    with operator("linear"):
        return layer.forward(x)


def normed(norm: nn.LayerNorm, x: Tensor) -> Tensor:
    with operator("add_norm"):
        return norm.forward(x)


class Translator(nn.Module):
    def __init__(self, config: Json, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(config["words"], config["width"]), dropout

    def dropped(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        with operator("dropout"):
            return functional.dropout(x, self.dropout)

    def encode(self, source: Tensor, mask: Tensor) -> Memory:
        raise NotImplementedError

    def decode(self, memory: Memory, words: Tensor, state: State | None = None, position: int = 0) -> Tensor:
        """The logits at each of `words`."""
        raise NotImplementedError


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.heads = nn.LayerNorm(width, 1e-6), heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def by_head(self, layer: nn.Linear, x: Tensor) -> Tensor:
        return torch.unflatten(dense(layer, x), 2, (self.heads, -1)).transpose(1, 2)

    def keys_and_values(self, x: Tensor) -> list[Tensor]:
        return [self.by_head(self.key, x), self.by_head(self.value, x)]

    def forward(self, x: Tensor, both: list[Tensor], bias: Tensor | None = None, is_causal: bool = False) -> Tensor:
        # A sentence's hypotheses become its queries, so that they share one copy of its keys.
        query = self.by_head(self.query, x.reshape(len(both[0]), -1, x.shape[2]))
        with operator("attention"):
            context = functional.scaled_dot_product_attention(query, both[0], both[1], bias, is_causal=is_causal)
        return dense(self.output, context.transpose(1, 2).reshape(x.shape))


class Layer(nn.Module):
    def __init__(self, config: Json, has_source: bool) -> None:
        super().__init__()
        width, inner = config["width"], config["inner_width"]
        self.own = Attention(width, config["heads"])
        self.source = Attention(width, config["heads"]) if has_source else None
        self.norm, self.up, self.down = nn.LayerNorm(width, 1e-6), nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return dense(self.down, dense(self.up, normed(self.norm, x)).relu_())


class Transformer(Translator):
    positions: Tensor

    def __init__(self, config: Json, dropout: float) -> None:
        super().__init__(config, dropout)
        width, half = config["width"], (config["width"] + 1) // 2
        self.stacks = [[Layer(config, has_source) for _ in range(config["layers"])] for has_source in (False, True)]
        self.encoder, self.decoder = (nn.ModuleList(stack) for stack in self.stacks)
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.output_bias = nn.Parameter(torch.zeros(config["words"]))
        angles = torch.arange(POSITIONS)[:, None] / 1e4 ** (torch.arange(half, dtype=torch.float64) / half)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1)[:, :width].float(), False)

    def _embedded(self, words: Tensor, first: int) -> Tensor:
        with operator("embedding"):
            rows = self.embedding.forward(words)
        return self.dropped(self.positions[first : first + words.shape[1]].add(rows, alpha=math.sqrt(rows.shape[2])))

    def encode(self, source: Tensor, mask: Tensor) -> Memory:
        x, bias = self._embedded(source, 0), ((1 - mask) * PADDING)[:, None, None]
        for layer in self.stacks[0]:
            own = normed(layer.own.norm, x)
            x = x + self.dropped(layer.own.forward(own, layer.own.keys_and_values(own), bias))
            x = x + self.dropped(layer.forward(x))
        x = normed(self.encoder_norm, x)
        return Memory([it for layer in self.stacks[1] if layer.source for it in layer.source.keys_and_values(x)], bias)

    def decode(self, memory: Memory, words: Tensor, state: State | None = None, position: int = 0) -> Tensor:
        x = self._embedded(words, position)
        for index, layer in enumerate(self.stacks[1]):
            own = normed(layer.own.norm, x)
            both = layer.own.keys_and_values(own)
            if state is not None:
                if index in state:
                    both = [torch.cat(pair, 2) for pair in zip(state[index], both, strict=True)]
                state[index] = both
            x = x + self.dropped(layer.own.forward(own, both, is_causal=state is None))
            assert layer.source
            source = memory.tensors[2 * index : 2 * index + 2]
            x = x + self.dropped(layer.source.forward(normed(layer.source.norm, x), source, memory.bias))
            x = x + self.dropped(layer.forward(x))
        x = normed(self.decoder_norm, x)
        with operator("linear"):
            return functional.linear(x, self.embedding.weight, self.output_bias)


class Gnmt(Translator):
    def __init__(self, config: Json, dropout: float) -> None:
        super().__init__(config, dropout)
        width, layers = config["width"], range(config["layers"])
        self.reversed = nn.LSTM(width, width, batch_first=True)
        self.encoder = nn.ModuleList(nn.LSTM(width * (1 + (it == 1)), width, batch_first=True) for it in layers)
        self.decoder = nn.ModuleList(nn.LSTM(width * (1 + (it > 0)), width, batch_first=True) for it in layers)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.score, self.classifier = nn.Parameter(torch.zeros(width)), nn.Linear(width, config["words"])

    def _embedded(self, words: Tensor) -> Tensor:
        with operator("embedding"):
            rows = self.embedding.forward(words)
        return self.dropped(rows)

    def encode(self, source: Tensor, mask: Tensor) -> Memory:
        # Each sentence is turned round in place: packed sequences would forgo oneDNN's fused LSTM.
        places = torch.arange(source.shape[1], device=source.device)
        turned = (mask.sum(1, keepdim=True).long() - 1 - places) % source.shape[1]
        x, rows = self._embedded(source), torch.arange(len(source), device=source.device)[:, None]
        with operator("lstm"):
            x = torch.cat([self.encoder[0](x)[0], self.reversed(x[rows, turned])[0][rows, turned]], 2)
        for index in range(1, len(self.encoder)):
            dropped = self.dropped(x)
            with operator("lstm"):
                output = self.encoder[index](dropped)[0]
            x = output if index < 2 else output + x
        return Memory([dense(self.key, x), x], ((1 - mask) * PADDING)[:, None])

    def _layer(self, index: int, x: Tensor, state: State | None) -> Tensor:
        before = tuple(it[None] for it in state[index]) if state and index in state else None
        with operator("lstm"):
            result: tuple[Tensor, tuple[Tensor, Tensor]] = self.decoder[index](x, before)
        x, after = result
        if state is not None:
            state[index] = [it[0] for it in after]
        return x

    def decode(self, memory: Memory, words: Tensor, state: State | None = None, position: int = 0) -> Tensor:
        x, (keys, values) = self._layer(0, self._embedded(words), state), memory.tensors
        queries = dense(self.query, x).reshape(len(keys), -1, 1, x.shape[2])
        with operator("additive_scores"):
            scores = (queries + keys[:, None]).tanh_() @ self.score
        context = ((scores + memory.bias).softmax(2) @ values).reshape(x.shape)
        for index in range(1, len(self.decoder)):
            output = self._layer(index, torch.cat([self.dropped(x), context], 2), state)
            x = output if index < 2 else output + x
        return dense(self.classifier, x)
