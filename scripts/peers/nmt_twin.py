"""nmt in PyTorch, replaying `nmt --export`: training, or with `--mode infer` the beam search."""

import beam_search
import harness
import profiling
import torch
import training
from harness import OUTPUT_FLOOR, Run, RunError, relative_error
from marks import operator
from replay import Batch, Replay
from timing import Steps, measure
from torch import Tensor, nn
from torch.nn import functional
from torch_device import join_ranks
from translators import Gnmt, Transformer, Translator


class Model(nn.Module):
    """Holds the translator under its architecture's name, as the binary does."""

    def __init__(self, run: Run, dropout: bool) -> None:
        super().__init__()
        config, self.smoothing = run.details["config"], run.settings["label_smoothing"]
        self.name = config["architecture"]
        kind = Gnmt if self.name == "gnmt" else Transformer
        self.add_module(self.name, kind(config, config["dropout"] if dropout else 0.0))

    @property
    def translator(self) -> Translator:
        translator: Translator = getattr(self, self.name)
        return translator

    def forward(self, batch: Batch) -> Tensor:
        logits = self.translator.decode(self.translator.encode(batch["source"], batch["source_mask"]), batch["shown"])
        with operator("linear_cross_entropy"):
            losses = functional.cross_entropy(
                logits.flatten(0, 1),
                batch["labels"].flatten(),
                reduction="none",
                label_smoothing=self.smoothing if self.training else 0.0,
            )
        return losses.view_as(batch["label_mask"]) * batch["label_mask"]


def build(run: Run, weights: dict[str, Tensor], dropout: bool) -> nn.Module:
    model = Model(run, dropout)
    model.load_state_dict(weights)
    return model


TWIN = training.Twin(
    build, lambda model, batch: model(batch), lambda losses, batch: losses.sum() / batch["label_mask"].sum()
)


@torch.inference_mode()
def search(replay: Replay, batch: Batch) -> tuple[Tensor, Tensor]:
    assert isinstance(replay.model, Model)
    with torch.autocast(replay.device.type, replay.dtype, enabled=replay.dtype != torch.float32):
        words, sums = beam_search.search(
            replay.model.translator.eval(), batch["source"], batch["source_mask"], replay.run.settings["beam_size"]
        )
    return words.cpu(), sums.cpu()


@torch.inference_mode()
def _error_of_search(replay: Replay) -> float:
    """Scores the first batch's translations again, without a cache."""
    batch = replay.first_batch(0)
    words, sums = search(replay, batch)
    labels = words.clamp(min=0).to(replay.device)
    shown = functional.pad(labels[:, :-1], (1, 0), value=beam_search.START)
    batch |= {"shown": shown, "labels": labels, "label_mask": (words >= 0).to(batch["source_mask"])}
    return relative_error(-sums.numpy(), replay.whole.eval().outputs(batch).sum(1).cpu().numpy())


def _benchmark(run: Run) -> None:
    if run.settings["mode"] != "infer":
        return training.benchmark(TWIN, run)
    if run.implementation != "pytorch":
        raise RunError("unavailable", "a search changes shape at every step, so it is no one graph; use pytorch")
    replay = Replay(TWIN, run, dropout=False)
    replay.lower_weights()
    if run.ranks > 1:
        join_ranks(run)
    steps = Steps(lambda step: search(replay, replay.first_batch(step)))
    measure(run, "infer", run.details["unit"], replay.work, steps.launch)
    profiling.afterwards(run, lambda: steps)

    def error_of_outputs() -> float:
        outputs = replay.first_outputs(replay.whole)[run.details["reference_rows"]]
        return relative_error(outputs, run.arrays("reference")["outputs"], OUTPUT_FLOOR)

    run.check("outputs against cpu stock f32", error_of_outputs, run.tolerances["output"])
    run.check("the search's scores against a whole pass", lambda: _error_of_search(replay), run.tolerances["output"])


def _parity(run: Run) -> None:
    if run.settings["mode"] != "infer" or (run.export / "results.safetensors").exists():
        return training.hold_to_twin(TWIN, run)
    replay = Replay(TWIN, run, dropout=False)
    ours, theirs = (
        [row[row >= 0].tolist() for row in words]
        for words in (run.arrays("search")["words"], search(replay, replay.first_batch(0))[0].numpy())
    )
    differing = sum(own != other for own, other in zip(ours, theirs, strict=True))
    print(f"{differing} of {len(ours)} translations differ, with {sum(map(len, ours))} tokens in all")
    if differing:
        raise RunError("wrong_result", "Burnmark's search finds other tokens than PyTorch's")


if __name__ == "__main__":
    harness.main(_benchmark, tuple(training.REPLAYS), _parity)
