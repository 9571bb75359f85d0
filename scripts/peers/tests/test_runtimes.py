"""`onnxruntime` and `openvino`."""

import os
import sys

import _support
import numpy as np
from safetensors.numpy import load_file, save_file

RUNTIMES = ("onnxruntime", "openvino")


class Runtimes(_support.TwinTest):
    def test_each_is_checked_on_batches_of_several_sizes_and_reports_to_nobody(self):
        single = self.ncf_export()
        weights, batch = load_file(single / "weights.safetensors"), load_file(single / "batches.safetensors")
        batches = [{name[4:]: array[:rows] for name, array in batch.items()} for rows in (1, 5, 3)]
        reference = _support.neumf_logits(weights, batches[0]["users"], batches[0]["items"])
        export = self.model_export(
            weights, batches, reference=reference, mode="infer", factors=4, layers=[8, 6], dropout=0.1
        )
        for name in RUNTIMES:
            record = self.passing("ncf", export, "--implementation", name).record
            self.assertEqual((record["implementation"], record["check"]["status"]), (name, "passed"))
            self.assertIn(name, record["environment"]["libraries"])
        self.assertNotIn("openvino_telemetry", sys.modules)
        self.assertEqual(os.environ["ORT_DISABLE_TELEMETRY"], "1")

    def test_another_answer_fails_the_check(self):
        export = self.ncf_export(mode="infer")
        outputs = load_file(export / "reference.safetensors")["outputs"]
        save_file({"outputs": outputs * np.float32(1.01)}, export / "reference.safetensors")
        self.assert_refused(self.twin("ncf", export, "--implementation", "onnxruntime"), 1, "wrong result")

    def test_int8_is_near_the_answer_and_is_not_f32(self):
        export = self.ncf_export(mode="infer", precision="int8")
        self.assertTrue(
            1e-4 < self.passing("ncf", export, "--implementation", "openvino").record["check"]["error"] < 0.1
        )
        outputs = load_file(export / "reference.safetensors")["outputs"]
        save_file({"outputs": outputs[::-1].copy()}, export / "reference.safetensors")
        self.assert_refused(self.twin("ncf", export, "--implementation", "openvino"), 1, "wrong result")

    def test_training_and_f16_are_unavailable(self):
        for name, export in zip(
            RUNTIMES, (self.ncf_export(), self.ncf_export(mode="infer", precision="f16")), strict=True
        ):
            self.assert_refused(self.twin("ncf", export, "--implementation", name), 3, "only --mode infer, in f32")
