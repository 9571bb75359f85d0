"""Small exports made without a binary, and a way to run a twin in this process. Import it before any twin's module."""

import contextlib
import io
import json
import runpy
import signal
import sys
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from safetensors.numpy import save_file

PEERS = Path(__file__).parents[1]
sys.path.insert(0, str(PEERS))

ADAM = {"name": "adam", "betas": [0.9, 0.999], "epsilon": 1e-8}
BATCH = 16


def optimizer(rule=ADAM):
    return {"rule": rule, "weight_decay": 0.1, "decay_vectors": False, "clip_norm": 1.0}


def neumf_logits(weights, users, items):
    """NeuMF in f64."""
    w = {name.removesuffix(".weight"): array.astype(np.float64) for name, array in weights.items()}
    hidden = np.hstack([w["mlp_user_embed"][users], w["mlp_item_embed"][items]]) @ w["mlp.0"].T + w["mlp.0.bias"]
    both = np.hstack([w["mf_user_embed"][users] * w["mf_item_embed"][items], np.maximum(hidden, 0)])
    return both @ w["output"].T + w["output.bias"]


class TwinTest(unittest.TestCase):
    def folder(self):
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def export(self, details, arrays, steps=3, **settings):
        folder = self.folder()
        defaults = {"device": 0, "threads": 1, "seed": 0, "warmup_steps": 2, "precision": "f32"}
        record = {
            "workload": "test",
            "ranks": 1,
            "settings": {**defaults, "pipelined": False, "no_check": False, **settings},
            "environment": {"cpu": None, "libraries": {}},
            "memory": {"peak_host_bytes": None},
            "check": {"status": "skipped", "error": None},
            "measurements": [],
        }
        manifest = {
            "record": record,
            "bounds": {"steps": steps, "seconds": None},
            "tolerances": {
                "f32": {"output": 1e-4, "gradient": 5e-3, "gradient_floor": 1e-3},
                "bf16": {"output": 5e-2, "gradient": 2.5e-1, "gradient_floor": 5e-2},
                "int8": {"output": 0.5},
            },
            "details": details,
        }
        (folder / "export.json").write_text(json.dumps(manifest))
        for name, content in arrays.items():
            save_file(content, folder / f"{name}.safetensors")
        return folder

    def model_export(self, weights, batches, config=None, rule=ADAM, reference=None, **settings):
        """One step for each of `batches`. Without a reference, nothing is checked."""
        rows = len(next(iter(batches[0].values())))
        details = {
            "unit": "examples",
            "config": config,
            "optimizer": optimizer(rule),
            "rates": [1e-3],
            "steps": [{"work": {"units": rows, "shape": [rows]}, "batch_sizes": [rows]}] * len(batches),
            "reference_rows": list(range(rows)),
        }
        flat = {f"{step}/0/{name}": array for step, batch in enumerate(batches) for name, array in batch.items()}
        arrays = {"weights": weights, "batches": flat}
        if reference is not None:
            arrays["reference"] = {"outputs": reference}
        return self.export(details, arrays, **{"mode": "train", "no_check": reference is None, **settings})

    def ncf_export(self, **choices):
        random = np.random.default_rng(0)
        tables = {f"{kind}_{side}_embed.weight": (9, 4) for kind in ("mf", "mlp") for side in ("user", "item")}
        shapes = {**tables, "mlp.0.weight": (6, 8), "mlp.0.bias": (6,), "output.weight": (1, 10), "output.bias": (1,)}
        weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        users, items = random.integers(9, size=(2, BATCH), dtype=np.int32)
        batch = {"users": users, "items": items, "labels": random.integers(2, size=(BATCH, 1)).astype(np.float32)}
        reference = neumf_logits(weights, users, items)
        return self.model_export(
            weights, [batch], reference=reference, factors=4, layers=[8, 6], dropout=0.1, **choices
        )

    def matmul_export(self):
        factors = np.random.default_rng(0).uniform(-1, 1, (2, 1, 8, 8)).astype(np.float32)
        cases = [{"name": name, "pairs": 1, "flops": 1024, "transposed": [False, True]} for name in ("one", "two")]
        arrays = {f"{case['name']}-0": {"left": factors[0], "right": factors[1]} for case in cases}
        return self.export({"cases": cases}, arrays)

    def twin(self, name, export, *flags):
        """Runs a twin as its command line would."""
        script, out, stdout, stderr = PEERS / f"{name}_twin.py", self.folder(), io.StringIO(), io.StringIO()
        self.addCleanup(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        with (
            mock.patch.object(sys, "argv", list(map(str, [script, "--from", export, "--out", out, *flags]))),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            self.assertRaises(SystemExit) as ending,
        ):
            runpy.run_path(str(script), run_name="__main__")
        file = out / "record.json"
        return SimpleNamespace(
            code=ending.exception.code,
            stdout=stdout.getvalue(),
            stderr=stderr.getvalue(),
            record=json.loads(file.read_text()) if file.exists() else None,
            folder=out,
        )

    def passing(self, name, export, *flags):
        ended = self.twin(name, export, *flags)
        self.assertEqual(ended.code, 0, ended.stderr)
        return ended

    def assert_refused(self, ended, code, *phrases):
        self.assertEqual(ended.code, code, ended.stderr)
        for phrase in phrases:
            self.assertIn(phrase, ended.stderr)


def cold_steps(ended):
    """Whether each row of the run's table of steps was left out of the figures."""
    return [line.endswith("true") for line in (ended.folder / "metrics.csv").read_text().splitlines()[1:]]
