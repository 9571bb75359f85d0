"""nmt's beam search in PyTorch, with the whole batch's bookkeeping on the device."""

import math

import torch
from marks import operator
from torch import Tensor
from translators import State, Translator

START, END = 1, 2


def search(model: Translator, source: Tensor, mask: Tensor, beam: int) -> tuple[Tensor, Tensor]:
    """Each sentence's best words, padded with -1, and the sum of their log-probabilities."""
    memory, count = model.encode(source, mask), len(source)
    limits, first_rows = 2 * mask.sum(1, keepdim=True) + 5, beam * torch.arange(count, device=source.device)[:, None]
    # A beam begins with one hypothesis, and a finished one has one way on: as it is.
    only_first = mask.new_full((beam,), -math.inf)
    only_first[0] = 0
    sums, lengths = only_first.expand(count, beam), mask.new_zeros(count, beam)
    finished = mask.new_zeros(count, beam, dtype=torch.bool)
    words, history = source.new_full((count * beam, 1), START), source.new_empty(count * beam, 0)
    state: State = {}
    while True:
        logits = model.decode(memory, words, state, history.shape[1])
        with operator("likeliest_words"):
            logs, candidates = logits.view(count, beam, -1).float().log_softmax(2).topk(beam)
        options = sums[..., None] + torch.where(finished[..., None], only_first, logs)
        lengths = lengths + ~finished
        chosen = (options / lengths[..., None]).flatten(1).topk(beam).indices
        slots = chosen // beam
        sums, lengths, finished = (
            options.flatten(1).gather(1, chosen),
            lengths.gather(1, slots),
            finished.gather(1, slots),
        )
        found, parents = candidates.flatten(1).gather(1, chosen), (first_rows + slots).flatten()
        history = torch.cat([history[parents], found.masked_fill(finished, -1).view(-1, 1)], 1)
        finished, words = finished | (found == END) | (lengths >= limits), found.view(-1, 1)
        if finished.all():
            return history[::beam], sums[:, 0]
        state = {layer: [it.index_select(0, parents) for it in tensors] for layer, tensors in state.items()}
