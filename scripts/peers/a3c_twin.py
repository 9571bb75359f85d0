"""The actor-critic network in PyTorch, replaying the rollouts of `a3c --export`."""

import torch
import training
from harness import Json, Run
from marks import operator
from torch import Tensor, nn

ACTIONS = 6


class Network(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(*shape) for shape in config["convs"])
        self.dense = nn.Linear(config["features"], config["hidden"])
        self.heads = nn.Linear(config["hidden"], ACTIONS + 1)

    def forward(self, frames: Tensor) -> Tensor:
        # The frames come as [batch, height, width, channels], so neither view copies.
        maps = frames.permute(0, 3, 1, 2)
        for conv in self.convs:
            with operator("conv"):
                maps = conv(maps).relu_()
        with operator("linear"):
            return self.heads.forward(self.dense(maps.permute(0, 2, 3, 1).flatten(1)).relu_())


class Replayed:
    """Builds the network, and keeps the one setting that the loss needs."""

    entropy_weight = 0.0

    def build(self, run: Run, weights: dict[str, Tensor], _dropout: bool) -> nn.Module:
        self.entropy_weight = run.settings["entropy"]
        network = Network(run.details["config"])
        network.load_state_dict(weights)
        return network.to(memory_format=torch.channels_last)

    def loss(self, outputs: Tensor, batch: training.Batch) -> Tensor:
        log_policy, advantage = outputs[:, :ACTIONS].log_softmax(1), batch["returns"][:, 0] - outputs[:, ACTIONS]
        entropy = -(log_policy.exp() * log_policy).sum(1)
        policy = -(log_policy * batch["chosen"]).sum(1) * advantage.detach()
        return (policy + 0.5 * advantage.square() - self.entropy_weight * entropy).mean()


if __name__ == "__main__":
    replayed = Replayed()
    training.main(training.Twin(replayed.build, lambda model, batch: model(batch["frames"]), replayed.loss))
