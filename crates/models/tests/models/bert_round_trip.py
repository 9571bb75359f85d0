"""Loads each model folder in `transformers`, and writes its logits and its own save beside it."""

import json
import os
import sys
from pathlib import Path

import torch
import transformers


class Code:
    """Makes a folder when Python unpickles it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return os.mkdir, (str(self.path),)


def pickle(model: transformers.PreTrainedModel, folder: Path) -> None:
    """Saves the weights in each of PyTorch's own forms."""
    state = model.state_dict()
    # Columns first in memory, as a transposed layer has them.
    turned = {name: weight.t().contiguous().t() for name, weight in state.items()}
    whole = {
        "pickled": turned,
        "legacy": state,
        "f64": {name: weight.double() for name, weight in state.items()},
        "with-code": state | {"code": Code(folder / "ran")},
    }
    for form in [*whole, "shards"]:
        model.config.save_pretrained(folder / form)
    for form, weights in whole.items():
        torch.save(weights, folder / form / "pytorch_model.bin", _use_new_zipfile_serialization=form != "legacy")
    places = {name: f"{number % 2}.bin" for number, name in enumerate(state)}
    for shard in set(places.values()):
        torch.save({name: state[name] for name in state if places[name] == shard}, folder / "shards" / shard)
    (folder / "shards/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


root = Path(sys.argv[1])
batch = {name: torch.tensor(rows) for name, rows in json.loads((root / "batch.json").read_text()).items()}
for folder in [path for path in root.iterdir() if path.is_dir()]:
    config = transformers.AutoConfig.from_pretrained(folder)
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    inputs = {name: it for name, it in batch.items() if config.model_type != "distilbert" or name != "token_type_ids"}
    with torch.inference_mode():
        logits = torch.cat(model(**inputs).to_tuple(), dim=1)
    (folder / "logits.json").write_text(json.dumps(logits.flatten().tolist()))
    model.save_pretrained(folder / "again")
    if folder.name == "0":
        pickle(model, folder)
