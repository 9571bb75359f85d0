"""Flags, records and refusals, through the twins' command lines."""

import json
import subprocess
import sys
from unittest import mock

import _support
import failures
import numpy as np
import torch
from safetensors.numpy import load_file, save_file


class Runs(_support.TwinTest):
    def test_training_imports_no_library_that_it_can_do_without(self):
        absent = ["hdrh", "numba", "threadpoolctl", "torch._dynamo", "torchvision", "transformers"]
        script = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent}))
import bert, bert_distill_twin, bert_pretrain_twin, mandel_twin, matmul_twin, resnet_twin, squad_twin, torch
with torch.device("meta"):
    bert.Embeddings(dict(hidden_size=2, vocab_size=2, max_positions=2, segment_types=2, layer_norm_eps=1,
                         hidden_dropout=0))
runpy.run_path("ncf_twin.py", run_name="__main__")
"""
        flags = ["--from", self.ncf_export(), "--out", self.folder(), "--json"]
        ended = subprocess.run([sys.executable, "-c", script, *flags], cwd=_support.PEERS, capture_output=True)
        self.assertEqual(ended.returncode, 0, ended.stderr.decode())
        record = json.loads(ended.stdout)
        self.assertEqual(record["check"]["status"], "passed")
        self.assertTrue(record["measurements"][0]["histogram"].startswith("HISTF"))

    def test_inference_in_half_precision_casts_its_weights_once(self):
        seen = set()

        def linear(module, x):
            seen.add(module.weight.dtype)
            return torch.nn.functional.linear(x, module.weight, module.bias)

        export = self.ncf_export(mode="infer", precision="bf16", no_check=True)
        with mock.patch.object(torch.nn.Linear, "forward", linear):
            self.assertEqual(self.twin("ncf", export).record["status"], "ok")
        self.assertEqual(seen, {torch.bfloat16})

    def test_warmup_steps_override_the_export(self):
        ended = self.passing("ncf", self.ncf_export(warmup_steps=9), "--warmup-steps", 4)
        self.assertEqual(ended.record["settings"]["warmup_steps"], 4)
        self.assertEqual(_support.cold_steps(ended), [True] * 4 + [False] * 3)

    def test_a_gpu_warms_up_for_six_steps_unless_told_otherwise(self):
        for exported, flags, expected in ((2, [], 6), (9, [], 9), (2, ["--warmup-steps", 0], 0)):
            ended = self.twin(
                "ncf", self.ncf_export(warmup_steps=exported), "--backend", "cuda", "--device", 99, *flags
            )
            self.assert_refused(ended, 3, "none numbered 99")
            settings = ended.record["settings"]
            self.assertEqual((settings["warmup_steps"], settings["device"]), (expected, 99))

    def test_bad_flags_are_refused(self):
        export = self.ncf_export()
        self.assert_refused(self.twin("ncf", export, "--device", 1), 3, "cpu has only device 0")
        self.assert_refused(self.twin("ncf", export, "--warmup-steps=-1"), 2, "no whole number")
        self.assert_refused(self.twin("ncf", export, "--from", export), 2, "give --from once")

    def test_a_card_that_pytorch_cannot_use_is_unavailable(self):
        for message in ("The NVIDIA driver on your system is too old", "CUDA error: no kernel image is available"):
            with mock.patch.multiple(
                torch.cuda, device_count=lambda: 1, set_device=mock.Mock(side_effect=RuntimeError(message))
            ):
                ended = self.twin("ncf", self.ncf_export(), "--backend", "cuda")
            self.assert_refused(ended, 3, message, "update the driver")
            self.assertEqual(ended.record["status"], "unavailable")

    def test_only_a_failed_allocation_is_out_of_memory(self):
        def failing(message):
            return mock.Mock(side_effect=RuntimeError(message))

        real = [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)]
        quoted = ["CUDA out of memory. Tried to allocate 2 GiB", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"]
        for action in [*real, *map(failing, quoted)]:
            self.assertEqual(failures.attempt(action).kind, "out_of_memory")
        overlapping = lambda: torch.zeros(1).expand(3).add_(1)  # noqa: E731
        for action in (overlapping, failing("CUDA error: an illegal memory access was encountered")):
            self.assertRaisesRegex(RuntimeError, "memory", failures.attempt, action)

    def test_what_a_twin_does_not_know_is_refused(self):
        for choices, name in (
            ({"rule": {"name": "lion"}}, "lion"),
            ({"mode": "fit"}, "fit"),
            ({"precision": "f8"}, "f8"),
        ):
            self.assert_refused(self.twin("ncf", self.ncf_export(**choices)), 2, f"is `{name}`, and this twin knows")

    def test_a_damaged_export_is_named(self):
        export = self.ncf_export()
        (export / "batches.safetensors").write_bytes(b"cut")
        self.assert_refused(self.twin("ncf", export), 2, str(export / "batches.safetensors"), "make the export again")
        (export / "export.json").write_text("{}")
        self.assert_refused(self.twin("ncf", export), 2, f"{export} holds no export")

    def test_a_missing_library_is_unavailable(self):
        with mock.patch.dict(sys.modules, threadpoolctl=None):
            ended = self.twin("matmul", self.matmul_export(), "--implementation", "numpy")
        self.assert_refused(ended, 3, "lacks threadpoolctl", "install-twins")

    def test_parity_checks_every_export_and_names_those_that_fail(self):
        def with_results(factor):
            export = self.ncf_export()
            logits, batch = (
                load_file(export / "reference.safetensors")["outputs"],
                load_file(export / "batches.safetensors"),
            )
            loss = np.mean(np.logaddexp(0, logits) - logits * batch["0/0/labels"])
            save_file({"outputs": logits, "losses": np.array([factor * loss])}, export / "results.safetensors")
            return export

        right, wrong, also_right, also_wrong = map(with_results, (1, 1.1, 1, 0.9))
        self.passing("ncf", right, "--from", also_right, "--parity", "losses")
        ended = self.twin("ncf", wrong, "--from", right, "--from", also_wrong, "--parity", "losses")
        self.assert_refused(ended, 1, f"error: {wrong}: Burnmark differs", f"error: {also_wrong}: Burnmark differs")
        self.assertNotIn(str(right), ended.stderr)
