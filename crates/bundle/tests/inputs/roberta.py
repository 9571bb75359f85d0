"""Gives FacebookAI/roberta-base a head with one output, and prints that output for some pairs of texts.

The folder in the argument gets the pairs, and the model with each form of its tokenizer.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

MODEL = "FacebookAI/roberta-base"
PAIRS = [
    ("The mill was built in 1801.", "It isn't new."),
    ("Zoë's café, 北京 and 🙂", "two  spaces"),
    ("A <mask> day.", 'He said "NO"!'),
    ("word " * 30 + "end", "This pair is cut, and the others are padded."),
    ("a", "b"),
]
TOKENIZERS = {"described": ["tokenizer.json"], "vocabulary": ["vocab.json", "merges.txt"]}

torch.manual_seed(0)
model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1)
texts = map(list, zip(*PAIRS, strict=True))
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
batch = tokenizer(*texts, padding=True, truncation=True, max_length=24, return_tensors="pt")
with torch.no_grad():
    # The first token differs little between texts, so only what differs is kept.
    model.classifier.out_proj.bias -= model(**batch).logits.mean()
    print(model(**batch).logits.flatten().tolist())

head = {f"classifier.{name}": weight for name, weight in model.classifier.state_dict().items()}
for name, files in TOKENIZERS.items():
    folder = Path(sys.argv[1], name)
    model.config.save_pretrained(folder)
    for file in files:
        (folder / file).symlink_to(hf_hub_download(MODEL, file))
    # The published file serves as a shard, which saves writing it again.
    (folder / "encoder.safetensors").symlink_to(hf_hub_download(MODEL, "model.safetensors"))
    save_file(head, folder / "head.safetensors")
    shards = {"roberta": "encoder.safetensors", "classifier": "head.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
rows = [json.dumps({"first": first, "second": second}) for first, second in PAIRS]
Path(sys.argv[1], "pairs.jsonl").write_text("\n".join(rows))
