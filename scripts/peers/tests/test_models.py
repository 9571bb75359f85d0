"""What the twins compute, and the names that their work gets in a profile."""

from unittest import mock

import _support
import bert
import numpy as np
import resnet_twin
import torch
from escape_times import escape_times
from torch.nn import functional

BERT = {
    "bert": {
        "architecture": "bert",
        "vocab_size": 11,
        "max_positions": 6,
        "segment_types": 2,
        "hidden_size": 8,
        "intermediate_size": 16,
        "heads": 2,
        "layers": 2,
        "layer_norm_eps": 1e-12,
        **dict.fromkeys(("hidden_dropout", "attention_dropout", "head_dropout"), 0.1),
    },
    "head": {"kind": "sequence", "outputs": 2},
}
RESNET = {"embedding_size": 4, "hidden_sizes": [4, 8, 8, 8], "depths": [1] * 4, "bottleneck": False, "classes": 3}


def drawn(model):
    """Weights for `model`, as an export holds them."""
    torch.manual_seed(0)
    state = model.state_dict().items()
    return {name: (torch.rand_like(it) if it.is_floating_point() else it).numpy() for name, it in state}


def tokens(lengths):
    ids = np.arange(12, dtype=np.int32).reshape(2, 6) % 11
    return {"ids": ids, "segments": ids % 2, "lengths": np.int32(lengths), "labels": np.int32([0, 1])}


def calls(record, phase):
    return {row["name"]: row["calls"] for row in record["operator_profile"] if row["phase"] == phase}


class Models(_support.TwinTest):
    def bert_export(self, *lengths, **settings):
        weights = drawn(bert.Bert(BERT["bert"], BERT["head"]))
        return self.model_export(weights, [tokens(them) for them in lengths], BERT, **settings)

    def test_bert_passes_a_mask_only_where_something_is_padded(self):
        with mock.patch.object(
            functional, "scaled_dot_product_attention", wraps=functional.scaled_dot_product_attention
        ) as attention:
            ended = self.passing("bert_glue", self.bert_export([6, 6], [6, 4], mode="infer"))
        masked = [call.args[3] is not None for call in attention.call_args_list]
        self.assertEqual(masked[:4], [False, False, True, True])
        # Each kind of batch has its own two cold steps.
        self.assertEqual(_support.cold_steps(ended), [True] * 4 + [False] * 3)

    def test_no_mask_gives_what_a_full_mask_gives(self):
        model = bert.Bert(BERT["bert"], BERT["head"]).eval()
        model.load_state_dict({name: torch.from_numpy(it) for name, it in drawn(model).items()})
        batch = {name: torch.from_numpy(it) for name, it in tokens([6, 6]).items()}
        torch.testing.assert_close(bert.forward(model, bert.prepare(batch)), bert.forward(model, batch))

    def test_a_pipeline_stops_before_a_cold_shape(self):
        export = self.bert_export(*[[6, 6]] * 4, [6, 4], mode="infer", pipelined=True, steps=4)
        self.assertEqual(_support.cold_steps(self.passing("bert_glue", export)), [True, True, False, True, False])

    def test_berts_work_has_the_same_names_forward_and_backward(self):
        record = self.passing("bert_glue", self.bert_export([6, 4]), "--profile-ops").record
        expected = {"embedding": 1, "linear": 10, "attention": 2, "add_norm": 5, "feed_forward": 2, "dropout": 2}
        forward, backward = calls(record, "forward"), calls(record, "backward")
        self.assertLessEqual({**expected, "aten::tanh": 1}.items(), forward.items())
        self.assertLessEqual({**expected, "loss": 1, "TanhBackward0": 1}.items(), backward.items())
        self.assertEqual(calls(record, "update"), {"gradient_norm": 1, "optimizer": 1})

    def test_resnets_work_has_the_same_names_forward_and_backward(self):
        batch = {"images": np.ones((2, 16, 16, 3), np.float32), "labels": np.int32([0, 2])}
        export = self.model_export(drawn(resnet_twin.ResNet(RESNET)), [batch], RESNET, label_smoothing=0.1)
        record = self.passing("resnet", export, "--profile-ops").record
        expected = {"conv": 12, "norm_relu": 12, "max_pool": 1, "mean_pool": 1, "linear": 1}
        for phase in ("forward", "backward"):
            self.assertLessEqual(expected.items(), calls(record, phase).items())

    def test_escape_times_are_those_of_a_scalar_loop(self):
        def escape_time(c, iterations):
            z = 0
            for count in range(iterations):
                z = z * z + c
                if z.real**2 + z.imag**2 >= 4:
                    return count
            return iterations

        # In f64, where rounding decides no count of this grid. The last row escapes at once.
        real = torch.linspace(-2, 1, 31, dtype=torch.float64)
        imaginary = torch.tensor([0, 0.11, 0.37, 0.64, -0.93, 1000], dtype=torch.float64)
        for iterations in (1, 8, 9, 32, 140):
            counts = torch.empty(len(imaginary), len(real), dtype=torch.int32)
            with mock.patch("escape_times.PIXELS_PER_THREAD", 20):
                escape_times(real, imaginary, iterations, counts)
            expected = [[escape_time(complex(x, y), iterations) for x in real.tolist()] for y in imaginary.tolist()]
            self.assertEqual(counts.tolist(), expected)
