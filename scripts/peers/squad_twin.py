"""BERT on SQuAD in PyTorch, replaying `squad --export`."""

import bert
import training
from torch import Tensor
from torch.nn import functional


def loss(logits: Tensor, batch: training.Batch) -> Tensor:
    starts, ends = logits.chunk(2, dim=1)
    return (functional.cross_entropy(starts, batch["starts"]) + functional.cross_entropy(ends, batch["ends"])) / 2


if __name__ == "__main__":
    training.main(training.Twin(bert.build, bert.forward, loss, bert.prepare))
