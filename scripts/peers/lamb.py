"""LAMB (You et al., arXiv:1904.00962), which PyTorch lacks, on its multi-tensor operations."""

from typing import Any

import torch


class Lamb(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": betas, "eps": eps, "updates": 0})

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                self._update(group)

    def _update(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        means, squares = ([self.state[weight][name] for weight in weights] for name in ("mean", "square"))
        group["updates"] += 1
        first, second = group["betas"]
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)

        roots = torch._foreach_div(squares, 1 - second ** group["updates"])
        torch._foreach_sqrt_(roots)
        torch._foreach_add_(roots, group["eps"])
        directions = torch._foreach_div(means, 1 - first ** group["updates"])
        torch._foreach_div_(directions, roots)
        torch._foreach_add_(directions, weights, alpha=group["weight_decay"])
        sizes, lengths = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, directions))
        trusts = torch.where((sizes > 0) & (lengths > 0), sizes / lengths, 1.0)
        torch._foreach_mul_(directions, (trusts * group["lr"]).unbind())
        torch._foreach_sub_(weights, directions)
