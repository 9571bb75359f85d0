import unittest

import _support
import optimizers
import torch

SGD = {"name": "sgd", "momentum": 0.9}


def weights():
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in ((5, 7), (33,))]


def train(them, optimizer, overflows=()):
    """Four updates under loss scaling. Those in `overflows` have infinite gradients."""
    scaler = torch.amp.GradScaler("cpu")
    for step in range(4):
        loss = sum(weight.sin().sum() for weight in them) * (torch.inf if step in overflows else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return them


def ours(rule, overflows=()):
    them = weights()
    optimizer = optimizers.exported(them, _support.optimizer(rule))
    optimizer.rate = 0.05
    return train(them, optimizer, overflows)


def pytorchs(kind, overflows=(), **options):
    """The unfused form, which a skipped step does not reach."""
    them = weights()
    groups = [{"params": them[:1], "weight_decay": 0.1}, {"params": them[1:], "weight_decay": 0.0}]
    return train(them, kind(groups, lr=0.05, foreach=False, **options), overflows)


class Optimizers(unittest.TestCase):
    def test_updates_are_those_of_torch_optim_whichever_step_overflows(self):
        # In this mode PyTorch fills uninitialised memory with NaN.
        torch.use_deterministic_algorithms(True)
        self.addCleanup(torch.use_deterministic_algorithms, False)
        for overflows in ((), (0,), (2,)):
            with self.subTest(overflows=overflows):
                torch.testing.assert_close(ours(_support.ADAM, overflows), pytorchs(torch.optim.AdamW, overflows))
                for momentum in (0.9, 0.0):
                    expected = pytorchs(torch.optim.SGD, overflows, momentum=momentum)
                    torch.testing.assert_close(ours({**SGD, "momentum": momentum}, overflows), expected)

    def test_lamb_does_not_count_a_skipped_step(self):
        lamb = {**_support.ADAM, "name": "lamb"}
        torch.testing.assert_close(ours(lamb, (0,)), ours(lamb, (3,)))
