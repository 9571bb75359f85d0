"""Loads each model folder in `transformers`, and writes its logits and its own save beside it."""

import json
import sys
from pathlib import Path

import torch
import transformers

root = Path(sys.argv[1])
batch = {name: torch.tensor(rows) for name, rows in json.loads((root / "batch.json").read_text()).items()}
for folder in [path for path in root.iterdir() if path.is_dir()]:
    config = transformers.AutoConfig.from_pretrained(folder)
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    inputs = {name: it for name, it in batch.items() if config.model_type == "bert" or name != "token_type_ids"}
    with torch.inference_mode():
        logits = torch.cat(model(**inputs).to_tuple(), dim=1)
    (folder / "logits.json").write_text(json.dumps(logits.flatten().tolist()))
    model.save_pretrained(folder / "again")
