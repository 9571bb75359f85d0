"""Holds Burnmark's outputs, losses, gradients and updates to a model's twin."""

import math

import numpy as np
from harness import OUTPUT_FLOOR, Array, Run, RunError, relative_error
from replay import Replay, Twin

# Rounding grows with each update, so a long run is held to its losses alone, and to this.
CURVE_TOLERANCE = 0.01
# A gradient this far below its floor is 0 but for rounding, as is that of any bias before a softmax.
NOISE_SHARE = 0.01


def _root_mean_square(arrays: dict[str, Array]) -> float:
    squares = sum(float(np.square(array, dtype=np.float64).sum()) for array in arrays.values())
    return math.sqrt(squares / sum(array.size for array in arrays.values()))


def _gradient_floors(gradients: dict[str, Array], share: float) -> dict[str, float]:
    floors = dict.fromkeys(gradients, share * _root_mean_square(gradients))
    for name in gradients:
        if (weight := name.removesuffix(".bias") + ".weight") in gradients:
            # A bias sums the same terms as its weight, and keeps their rounding where they cancel.
            floors[name] = max(floors[name], share * _root_mean_square({weight: gradients[weight]}))
    return floors


def compare(twin: Twin, run: Run, kind: type[Replay]) -> None:
    """Compares outputs, losses, the first gradients, and what the updates add to each weight."""
    if not (run.export / "results.safetensors").exists():
        raise RunError("input", f"{run.export} holds no results; make it with --export-updates")
    ours, initial, tolerances = run.arrays("results"), run.arrays("weights"), run.tolerances
    replay = kind(twin, run, dropout=False)
    outputs = replay.first_outputs(replay.whole)
    errors = {"outputs": (relative_error(ours["outputs"], outputs, OUTPUT_FLOOR), tolerances["output"])}

    replay.whole.train()
    losses, gradients = [], {}
    for step in range(len(ours["losses"])):
        replay.differentiate(step)
        if step == 0:
            scale, weights = replay.scaler.get_scale(), replay.model.named_parameters()
            gradients = {name: it.grad.cpu().numpy() / scale for name, it in weights if it.grad is not None}
        replay.update(step)
        losses.append(replay.read_loss())
    if run.flags.parity == "losses":
        worst = float(np.max(np.abs(ours["losses"] / np.array(losses) - 1)))
        subject = f"the worst of {len(losses)} losses, which go from {losses[0]:.3f} to {losses[-1]:.3f}"
        _judge({subject: (worst, CURVE_TOLERANCE)})
        return
    errors["losses"] = (relative_error(ours["losses"], np.array(losses)), tolerances["output"])

    final = replay.model.state_dict()
    changes = {name: final[name].cpu().numpy() - array for name, array in initial.items()}
    floors = _gradient_floors(gradients, tolerances["gradient_floor"])
    change_floor = _root_mean_square({name: changes[name] for name in gradients})
    for name, change in changes.items():
        if name in gradients:
            error = relative_error(ours.get(f"gradient/{name}", np.empty(0)), gradients[name], floors[name])
            errors[f"gradient of {name}"] = (error, tolerances["gradient"])
            is_noise = _root_mean_square({name: gradients[name]}) < NOISE_SHARE * floors[name]
            if is_noise and run.details["optimizer"]["rule"]["name"] != "sgd":
                print(f"not compared: the change of {name}, which is its gradient's rounding noise scaled up")
                continue
        # A change comes from gradients, so it has their tolerance.
        error = relative_error(ours[f"weight/{name}"] - initial[name], change, change_floor)
        errors[f"change of {name}"] = (error, tolerances["gradient"])
    _judge(errors)


def _judge(errors: dict[str, tuple[float, float]]) -> None:
    for subject, (error, tolerance) in errors.items():
        print(f"{error:.1e} of {tolerance:.0e}  {subject}")
    wrong = [subject for subject, (error, tolerance) in errors.items() if not error <= tolerance]
    if wrong:
        raise RunError("wrong_result", f"Burnmark differs from PyTorch in: {', '.join(wrong)}")
