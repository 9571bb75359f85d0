"""What transformers, scikit-learn, SciPy and SQuAD's scoring rules make of the same input.

Takes a JSON file of requests, each a function's name and its arguments, and prints the answers.
"""

import functools
import json
import re
import string
import sys
from collections import Counter
from pathlib import Path


@functools.cache
def tokenizer(name):
    from transformers import BertTokenizer, RobertaTokenizer

    settings = Path(name, "tokenizer_config.json")
    is_roberta = settings.exists() and "RobertaTokenizer" in settings.read_text()
    return (RobertaTokenizer if is_roberta else BertTokenizer).from_pretrained(name)


def glue(name, path, skip, columns, length):
    lines = Path(path).read_text(encoding="utf-8-sig").rstrip("\n").split("\n")[skip:]
    texts = [[line.split("\t")[column] for line in lines] for column in columns]
    encoded = tokenizer(name)(*texts, truncation=True, max_length=length)
    return [
        [ids, segments.count(0)] for ids, segments in zip(encoded["input_ids"], encoded["token_type_ids"], strict=True)
    ]


def questions(path):
    for article in json.loads(Path(path).read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                yield paragraph["context"], question


def windows(name, path, length, advance):
    result = []
    for context, question in questions(path):
        # As in the examples of transformers.
        text = question["question"].lstrip()
        asked = len(tokenizer(name).tokenize(text)) + tokenizer(name).num_special_tokens_to_add(pair=True)
        encoded = tokenizer(name)(
            text,
            context,
            truncation="only_second",
            max_length=length,
            # Here the stride is the overlap, where BERT's own is the advance.
            stride=max(0, length - asked - advance),
            return_overflowing_tokens=True,
        )
        for window in encoded.encodings:
            target = [0, 0]
            for answer in question["answers"][:1]:
                start = answer["answer_start"]
                end = start + len(answer["text"].rstrip())
                ends = [window.char_to_token(at, 1) for at in (start, end - 1)]
                target = target if None in ends else ends
            result.append([window.ids, window.sequence_ids.index(1), target])
    return result


def glue_metrics(logits, labels, outputs):
    import numpy as np
    from scipy import special, stats
    from sklearn import metrics

    if outputs == 1:
        return {
            "loss": metrics.mean_squared_error(labels, logits),
            "pearson": stats.pearsonr(labels, logits)[0],
            "spearman": stats.spearmanr(labels, logits)[0],
        }
    rows = np.reshape(logits, (-1, outputs))
    predicted = rows.argmax(axis=1)
    return {
        "loss": metrics.log_loss(labels, special.softmax(rows, axis=1)),
        "accuracy": metrics.accuracy_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted, average=None)[1],
        "mcc": metrics.matthews_corrcoef(labels, predicted),
    }


def squad_metrics(path, answers):
    def words(text):
        text = "".join(c for c in text.lower() if c not in string.punctuation)
        return re.sub(r"\b(a|an|the)\b", " ", text).split()

    def f1(answer, gold):
        if not answer or not gold:
            return answer == gold
        return 2 * (Counter(answer) & Counter(gold)).total() / (len(answer) + len(gold))

    exact, overlap = [], []
    for (_, question), answer in zip(questions(path), answers, strict=True):
        golds = [words(gold["text"]) for gold in question["answers"]]
        golds = [gold for gold in golds if gold] or [[]]
        exact.append(words(answer) in golds)
        overlap.append(max(f1(words(answer), gold) for gold in golds))
    return {"exact_match": sum(exact) / len(exact), "f1": sum(overlap) / len(overlap)}


if __name__ == "__main__":
    requests = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    json.dump([globals()[name](*arguments) for name, *arguments in requests], sys.stdout)
