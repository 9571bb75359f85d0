"""Trains nmt's twin once through `nmt --export-steps`, and scores it with sacreBLEU (docs/workloads/nmt.md)."""

import json

import harness
import nmt_twin
import sacrebleu
import torch
from harness import Run, RunError
from replay import Replay
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

SENTENCES_IN_A_BATCH = 100


def _translations(replay: Replay, sources: list[list[int]], subwords: Tokenizer) -> list[str]:
    order, texts = sorted(range(len(sources)), key=lambda index: len(sources[index])), [""] * len(sources)
    for first in range(0, len(order), SENTENCES_IN_A_BATCH):
        indices = order[first : first + SENTENCES_IN_A_BATCH]
        source = pad_sequence([torch.tensor(sources[index]) for index in indices], batch_first=True).to(replay.device)
        words, _ = nmt_twin.search(replay, {"source": source, "source_mask": (source > 0).float()})
        for index, row in zip(indices, words, strict=True):
            texts[index] = subwords.decode(row[row >= 0].tolist())
    return texts


def _train_and_score(run: Run) -> None:
    if not (run.export / "held_out.json").exists():
        raise RunError("input", f"{run.export} holds no text to score; export with --data and --mode train")
    replay = Replay(nmt_twin.TWIN, run, dropout=True)
    for step in range(len(replay.steps)):
        replay.train(step)
        loss = replay.read_loss()
        if (step + 1) % 100 == 0:
            print(f"update {step + 1}: loss {loss:.3f}", flush=True)
    subwords = Tokenizer.from_file(str(run.export / "subwords.json"))
    for split in json.loads((run.export / "held_out.json").read_text(encoding="utf-8")):
        bleu = sacrebleu.corpus_bleu(_translations(replay, split["sources"], subwords), [split["references"]])
        print(f"{split['name']}: bleu {bleu.score:.2f} after {len(replay.steps)} updates")


if __name__ == "__main__":
    harness.main(_train_and_score)
