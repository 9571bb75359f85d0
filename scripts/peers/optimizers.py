"""The export's optimizer, on PyTorch's fused and multi-tensor kernels.

These call what torch.optim's classes call. The classes themselves import torch._dynamo, which takes as long as
importing PyTorch, and their fused SGD keeps uninitialised momentum when loss scaling skips its first step.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from failures import require_known
from harness import Json
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


class Optimizer:
    """Has as much of torch.optim.Optimizer as GradScaler uses. All state starts from zero."""

    # GradScaler then leaves unscaling and skipping to the kernel.
    _step_supports_amp_scaling = True

    def __init__(self, weights: Iterable[Tensor], config: Json) -> None:
        self.rule: Json = config["rule"]
        self.rate = 0.0
        groups = defaultdict(list)
        for weight in weights:
            groups[config["weight_decay"] if weight.dim() > 1 or config["decay_vectors"] else 0.0].append(weight)
        self.param_groups: list[Json] = [{"params": them, "decay": decay} for decay, them in groups.items()]
        self.state: dict[Tensor, list[Tensor]] = {}

    def _fresh_state(self, weight: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _update(self, weights: list[Tensor], gradients: list[Tensor], state: list[list[Tensor]], group: Json) -> None:
        raise NotImplementedError

    def _scaling(self) -> Json:
        """GradScaler sets these attributes for the length of a step."""
        return {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if weights:
                states = [self.state.get(it) or self.state.setdefault(it, self._fresh_state(it)) for it in weights]
                by_kind = [list(tensors) for tensors in zip(*states, strict=True)]
                self._update(weights, [weight.grad for weight in weights], by_kind, group)

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None


class Sgd(Optimizer):
    def _fresh_state(self, weight: Tensor) -> list[Tensor]:
        return [torch.zeros_like(weight)] if self.rule["momentum"] else []

    def _update(self, weights: list[Tensor], gradients: list[Tensor], state: list[list[Tensor]], group: Json) -> None:
        sgd(
            weights,
            gradients,
            [velocity for velocities in state for velocity in velocities],
            fused=True,
            weight_decay=group["decay"],
            momentum=self.rule["momentum"],
            lr=self.rate,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            **self._scaling(),
        )


class AdamW(Optimizer):
    def _fresh_state(self, weight: Tensor) -> list[Tensor]:
        return [torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())]

    def _update(self, weights: list[Tensor], gradients: list[Tensor], state: list[list[Tensor]], group: Json) -> None:
        means, squares, updates = state
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            updates,
            fused=True,
            amsgrad=False,
            beta1=self.rule["betas"][0],
            beta2=self.rule["betas"][1],
            lr=self.rate,
            weight_decay=group["decay"],
            eps=self.rule["epsilon"],
            maximize=False,
            **self._scaling(),
        )


class Lamb(Optimizer):
    """LAMB (You et al., arXiv:1904.00962), which PyTorch lacks."""

    _step_supports_amp_scaling = False

    def _fresh_state(self, weight: Tensor) -> list[Tensor]:
        return [torch.zeros_like(weight), torch.zeros_like(weight)]

    def _update(self, weights: list[Tensor], gradients: list[Tensor], state: list[list[Tensor]], group: Json) -> None:
        means, squares = state
        first, second = self.rule["betas"]
        updates = group["updates"] = group.get("updates", 0) + 1
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)

        roots = torch._foreach_div(squares, 1 - second**updates)
        torch._foreach_sqrt_(roots)
        torch._foreach_add_(roots, self.rule["epsilon"])
        directions = torch._foreach_div(means, 1 - first**updates)
        torch._foreach_div_(directions, roots)
        torch._foreach_add_(directions, weights, alpha=group["decay"])
        sizes, lengths = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, directions))
        trusts = torch.where((sizes > 0) & (lengths > 0), sizes / lengths, 1.0)
        torch._foreach_mul_(directions, (trusts * self.rate).unbind())
        torch._foreach_sub_(weights, directions)


RULES = {"adam": AdamW, "lamb": Lamb, "sgd": Sgd}


def exported(weights: Iterable[Tensor], config: Json) -> Optimizer:
    require_known("optimizer", config["rule"]["name"], RULES)
    return RULES[config["rule"]["name"]](weights, config)
