"""Reads a run's logs with their makers' tools, and holds them to its record and metrics.csv."""

import csv
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from mlperf_logging.compliance_checker.mlp_parser import parse_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import api_pb2, metadata

folder = Path(sys.argv[1])
record = json.loads((folder / "record.json").read_text())
with (folder / "metrics.csv").open() as table:
    steps = [row for row in csv.DictReader(table) if row["measurement"] == "train"]
losses = [(int(row["step"]), float(row["loss"])) for row in steps]
split = record["evaluations"][0]["split"]
scores = [(it["epoch"], it["update"], it["metrics"]["hr"]) for it in record["evaluations"]]
began = datetime.fromisoformat(record["started_at"]).timestamp()
assert len(losses) > 4 and len(scores) == 2


def check_tensorboard():
    events = EventAccumulator(str(folder)).Reload()
    np.testing.assert_allclose([(it.step, it.value) for it in events.Scalars("train/loss")], losses, rtol=1e-6)
    curve = events.Scalars(f"eval_{split}/hr")
    np.testing.assert_allclose([(it.step, it.value) for it in curve], [it[1:] for it in scores], rtol=1e-6)
    assert began < curve[0].wall_time < began + 600
    assert len(events.Scalars("train/throughput")) == sum(row["cold"] == "false" for row in steps)
    plugin = events.PluginTagToContent("hparams")
    settings = metadata.parse_session_start_info_plugin_data(plugin[metadata.SESSION_START_INFO_TAG]).hparams
    assert settings["batch_size"].number_value == record["settings"]["batch_size"]
    assert (settings["backend"].string_value, settings["no_check"].bool_value) == ("cpu", True)
    end = metadata.parse_session_end_info_plugin_data(plugin[metadata.SESSION_END_INFO_TAG])
    assert end.status == api_pb2.STATUS_SUCCESS


def check_mllog():
    lines, errors = parse_file(str(folder / "mllog.txt"), ruleset="5.0.0")
    assert not errors, errors
    epoch = ["epoch_start", "epoch_stop", "eval_start", "eval_accuracy", "eval_stop"]
    keys = [line.key for line in lines]
    assert keys[:3] == ["init_start", "init_stop", "run_start"] and keys[-11:] == [*epoch, *epoch, "run_stop"]
    accuracies = [line.value for line in lines if line.key == "eval_accuracy"]
    assert [(it["metadata"]["epoch_num"], it["value"]) for it in accuracies] == [(e, hr) for e, _, hr in scores]
    values = {line.key: line.value["value"] for line in lines}
    assert values["train_samples"] == record["data"]["train_examples"]
    assert values["global_batch_size"] == 2 * record["settings"]["batch_size"]
    # The run was given a target that it cannot reach.
    assert lines[-1].value["metadata"] == {"status": "aborted"}
    times = [line.timestamp for line in lines]
    assert times == sorted(times) and abs(times[0] / 1e3 - began) < 60


def check_dllogger():
    """NVIDIA's reader is not on PyPI, so the lines are held to one of the form that it writes."""
    known = {
        "timestamp": "1700000000.12",
        "datetime": "2023-11-14 22:13:20.120000",
        "elapsedtime": "1.5",
        "type": "LOG",
        "step": [0, 10],
        "data": {"loss": 0.5},
    }
    texts = (folder / "dllogger.json").read_text().splitlines()
    assert all(text.startswith("DLLL {") for text in texts)
    lines = [json.loads(text[5:]) for text in texts]
    logs = [line for line in lines if line["type"] == "LOG"]
    for line in logs:
        assert list(line) == list(known) and float(line["elapsedtime"] + "0") >= 0
        when = datetime.strptime(line["datetime"], "%Y-%m-%d %H:%M:%S.%f").replace(tzinfo=UTC)
        assert abs(when.timestamp() - float(line["timestamp"])) < 1e-5
    environment, parameters, *running, summary = logs
    assert (environment["step"], environment["data"]["cpu"]) == ("ENVIRONMENT", record["environment"]["cpu"])
    assert (parameters["step"], parameters["data"]) == ("PARAMETER", record["settings"])
    assert [(it["step"][1], it["data"]["train.loss"]) for it in running if "train.loss" in it["data"]] == losses
    assert [(*it["step"], it["data"][f"{split}.hr"]) for it in running if f"{split}.hr" in it["data"]] == scores
    assert (summary["step"], summary["data"]["train.throughput"]) == ([], record["measurements"][0]["throughput"])
    described = {line["metric"]: line["metadata"] for line in lines if line["type"] == "METADATA"}
    assert all(name in described for line in running for name in line["data"])
    assert described["train.throughput"] == {
        "unit": "samples/s",
        "format": ":.2f",
        "GOAL": "MAXIMIZE",
        "STAGE": "TRAIN",
    }
    assert described["train.loss"]["GOAL"] == "MINIMIZE"


check_tensorboard()
check_mllog()
check_dllogger()
print("all three agree")
