"""BERT on a GLUE task in PyTorch, replaying `bert-glue --export`."""

import bert
import training
from torch import Tensor
from torch.nn import functional


def loss(logits: Tensor, batch: training.Batch) -> Tensor:
    if logits.shape[1] == 1:
        return functional.mse_loss(logits[:, 0], batch["labels"])
    return functional.cross_entropy(logits, batch["labels"])


if __name__ == "__main__":
    training.main(training.Twin(bert.build, bert.forward, loss, bert.prepare))
