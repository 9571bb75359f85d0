"""`--profile-ops` on the CPU, and on stand-ins for the events of a GPU."""

import json
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import _support
import harness
import profiling
import torch
from trace_reading import BACKWARD_NODE, OPERATOR, PHASE_END, STEP, Trace


def span(category, name, start, duration, **arguments):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": arguments}


def gpu_step(origin, numbers):
    """A step of 1,000 microseconds as Kineto writes it. The device runs 300 behind the host."""

    def host(category, name, start, duration, node=None):
        return span(category, name, origin + start, duration, **({} if node is None else {"Sequence number": node}))

    def mark(name, start, duration=1):
        return host("user_annotation", name, start, duration)

    def launch(start, name, duration, category="kernel", call=("cuda_runtime", "cudaLaunchKernel"), **more):
        number = next(numbers)
        work = span(category, name, origin + start + 300, duration, correlation=number, **more)
        return [span(*call, origin + start, 1, correlation=number), work]

    def call(name, start):
        return span("cuda_runtime", name, origin + start, 1, correlation=next(numbers))

    copy, node = ("cuda_runtime", "cudaMemcpyAsync"), origin
    return [
        mark(STEP, 0, 1000),
        mark(OPERATOR + "upload", 1, 8),
        *launch(2, "Memcpy HtoD (Pinned -> Device)", 5, "gpu_memcpy", copy, bytes=4096),
        mark(PHASE_END + "upload", 10),
        # It makes no node, so it shows the number of the next.
        host("cpu_op", "aten::view", 12, 2, node),
        mark(OPERATOR + "linear", 20, 30),
        host("gpu_user_annotation", OPERATOR + "linear", 325, 50),
        host("cpu_op", "aten::addmm", 21, 10, node),
        *launch(22, "Memset (Device)", 2, "gpu_memset", ("cuda_runtime", "cudaMemsetAsync")),
        *launch(25, "gemm", 40, call=("cuda_driver", "cuLaunchKernelEx")),
        host("cpu_op", "aten::relu_", 35, 10, node + 1),
        *launch(40, "clamp", 8),
        host("cpu_op", "aten::tanh", 60, 10, node + 2),
        *launch(62, "tanh", 3),
        mark(PHASE_END + "forward", 80),
        host("cpu_op", BACKWARD_NODE + "TanhBackward0", 100, 10, node + 2),
        *launch(102, "tanh_backward", 4),
        host("cpu_op", BACKWARD_NODE + "ReluBackward0", 120, 10, node + 1),
        *launch(122, "threshold", 10),
        host("cpu_op", BACKWARD_NODE + "AddmmBackward0", 140, 30, node),
        host("cpu_op", "AddmmBackward0", 141, 28, node),
        *launch(145, "gemm", 45),
        *launch(155, "gemm", 45),
        mark(PHASE_END + "backward", 200),
        host("cpu_op", "aten::item", 210, 700),
        *launch(212, "Memcpy DtoH (Device -> Pageable)", 1, "gpu_memcpy", copy, bytes=4),
        call("cudaStreamSynchronize", 215),
        call("cudaStreamIsCapturing", 950),
    ]


def gpu_events():
    """An unmarked step, two marked ones, and the wait with which the profiler ends."""
    numbers = count(1)
    events = [*gpu_step(0, numbers)[1:], *gpu_step(2000, numbers), *gpu_step(4000, numbers)]
    ending = span("cuda_runtime", "cudaDeviceSynchronize", 6000, 9, correlation=next(numbers))
    return [{"ph": "M", "name": "process_name"}, ending, *reversed(events)]


class GpuProfiles(_support.TwinTest):
    def test_kernels_go_to_the_operator_that_launched_them(self):
        rows = Trace(gpu_events()).operator_profile("train")
        found = [(it["name"], it["phase"], it["calls"], round(1e3 * it["ms"])) for it in rows]
        expected = [
            ("linear", "backward", 1, 100),
            ("linear", "forward", 1, 50),
            ("upload", "upload", 1, 5),
            ("TanhBackward0", "backward", 1, 4),
            ("aten::tanh", "forward", 1, 3),
            ("other", "step", 1, 838),
        ]
        self.assertEqual(found, expected)
        kernels = [{"name": "gemm", "calls": 2, "ms": 0.09}, {"name": "threshold", "calls": 1, "ms": 0.01}]
        self.assertEqual(rows[0]["kernels"], kernels)
        self.assertEqual([it["name"] for it in rows[-1]["kernels"]], ["Memcpy DtoH (Device -> Pageable)"])

    def test_counts_are_those_of_one_step(self):
        events = gpu_events()
        self.assertEqual(Trace(events).counts(), {"launches": 7, "uploaded_bytes": 4096, "waits": 1})
        for event in events:
            event.get("args", {}).pop("bytes", None)
        self.assertIsNone(Trace(events).counts()["uploaded_bytes"])

    def profiled_on_cuda(self, events, profile_ops):
        """The record after `events` have stood in for PyTorch's, with 512 bytes allocated in each step."""
        flags = SimpleNamespace(backend="cuda", implementation="pytorch")
        run = harness.Run(flags, self.export({}, {}, profile_ops=profile_ops))
        run.record.update(measurements=[{"name": "train"}], warnings=[], operator_profile=[])
        profiler, steps = mock.MagicMock(), mock.Mock()
        profiler.export_chrome_trace = lambda file: Path(file).write_text(json.dumps({"traceEvents": events}))
        statistics = lambda: {"allocated_bytes.all.allocated": 9000 + 512 * steps.complete.call_count}  # noqa: E731
        with (
            mock.patch("torch.profiler.profile", return_value=profiler),
            mock.patch.multiple(torch.cuda, memory_stats=statistics, get_allocator_backend=lambda: "native"),
            mock.patch("sys.stderr"),
        ):
            profiling.afterwards(run, lambda: steps)
            run.profile()
        return run.record

    def test_cuda_gets_counts_with_or_without_the_flag(self):
        for profile_ops in (False, True):
            record = self.profiled_on_cuda(gpu_events(), profile_ops)
            counts = {"launches": 7, "uploaded_bytes": 4096, "waits": 1, "allocated_bytes": 512}
            self.assertEqual((record["measurements"][0]["counts"], record["warnings"]), (counts, []))
            self.assertEqual(len(record["operator_profile"]), 6 if profile_ops else 0)

    def test_host_time_never_stands_in_for_a_device_that_the_profiler_cannot_see(self):
        record = self.profiled_on_cuda([it for it in gpu_events() if "correlation" not in it.get("args", {})], True)
        counts = {"launches": None, "uploaded_bytes": None, "waits": None, "allocated_bytes": 512}
        self.assertEqual((record["measurements"][0]["counts"], record["operator_profile"]), (counts, []))
        self.assertIn("saw no kernel", record["warnings"][0]["message"])


class CpuProfiles(_support.TwinTest):
    def test_rows_add_up_to_the_profiled_step_and_leave_the_measurement_alone(self):
        traces = []
        with mock.patch("profiling.Trace", lambda events: traces.append(Trace(events)) or traces[0]):
            ended = self.passing("ncf", self.ncf_export(profile_ops=True))
        rows, measurement = ended.record["operator_profile"], ended.record["measurements"][0]
        self.assertAlmostEqual(sum(row["ms"] for row in rows), traces[0].wall_time / traces[0].steps / 1e3)
        self.assertEqual({row["phase"] for row in rows[:-1]}, {"upload", "forward", "loss", "backward", "update"})
        self.assertEqual([rows[-1][key] for key in ("measurement", "name", "phase")], ["train", "other", "step"])
        self.assertEqual((measurement["work"], "counts" in measurement), (3 * _support.BATCH, False))
        self.assertRegex(ended.stdout, r"embedding +backward +2 ")

    def test_each_case_of_a_kernel_has_its_rows(self):
        for library in ("pytorch", "numpy"):
            record = self.passing("matmul", self.matmul_export(), "--implementation", library, "--profile-ops").record
            rows = [(row["measurement"], row["name"], row["phase"]) for row in record["operator_profile"]]
            each = [("matmul", "forward"), ("other", "step")]
            self.assertEqual(rows, [(case, *row) for case in ("one", "two") for row in each])

    def test_a_failing_profiler_costs_a_warning(self):
        with mock.patch("torch.profiler.profile", side_effect=OSError("no CUPTI")):
            record = self.passing("ncf", self.ncf_export(), "--profile-ops").record
        self.assertEqual((record["status"], len(record["measurements"]), record["operator_profile"]), ("ok", 1, []))
        self.assertIn("profiling failed (no CUPTI)", record["warnings"][-1]["message"])

    def test_the_result_is_on_disk_before_the_profiler_can_end_the_process(self):
        with mock.patch("torch.profiler.profile", side_effect=SystemExit(134)):
            record = self.twin("ncf", self.ncf_export(), "--profile-ops").record
        self.assertEqual(
            (record["status"], record["check"]["status"], len(record["measurements"])), ("ok", "passed", 1)
        )
