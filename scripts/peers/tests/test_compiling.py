"""`pytorch-compile`. Inductor takes too long to generate code here, so graphs run on a backend of the test's."""

from functools import partial
from unittest import mock

import _support
import torch

FLAGS = ("--implementation", "pytorch-compile")


class Compiling(_support.TwinTest):
    def setUp(self):
        self.enterContext(mock.patch.dict("os.environ", TORCHINDUCTOR_CACHE_DIR=str(self.folder())))

    def compiled_by(self, backend, export, *flags):
        with mock.patch("torch.compile", partial(torch.compile, backend=backend)):
            return self.twin("ncf", export, *FLAGS, *flags)

    def test_training_compiles_once_for_its_steps_and_profile_and_once_for_its_check(self):
        graphs = []
        ended = self.compiled_by(lambda graph, _: graphs.append(graph) or graph, self.ncf_export(), "--profile-ops")
        self.assertEqual((ended.code, len(graphs)), (0, 2), ended.stderr)
        self.assertEqual((ended.record["implementation"], ended.record["check"]["status"]), (FLAGS[1], "passed"))
        self.assertEqual(_support.cold_steps(ended), [True] * 3 + [False] * 3)

    def test_a_miscompiled_graph_fails_the_check(self):
        def wrong(graph, _):
            return lambda *inputs: [1.01 * output for output in graph(*inputs)]

        for mode in ("train", "infer"):
            self.assert_refused(self.compiled_by(wrong, self.ncf_export(mode=mode)), 1, "wrong result")

    def test_it_is_unavailable_without_a_compiler(self):
        from torch._inductor.cpp_builder import cpp_compiler_search

        ended = self.compiled_by(lambda *_: cpp_compiler_search(("no-such-compiler",)), self.ncf_export())
        self.assert_refused(ended, 3, "needs a C++ compiler; install g++")
        self.assertEqual(ended.record["status"], "unavailable")
