"""A twin's record in a few lines, for the terminal."""

from collections.abc import Iterator
from typing import Any

# The record has them all.
KERNELS_SHOWN = 3
KERNEL_NAME_WIDTH = 80


def _figures(entry: dict[str, Any]) -> str:
    return f"{entry['calls']:7} {entry['ms']:10.3f}"


def _profile(rows: list[dict[str, Any]]) -> Iterator[str]:
    step = sum(row["ms"] for row in rows)
    width = max(len("operator"), *(len(row["name"]) for row in rows))
    yield f"    {'operator':<{width}}  phase      calls         ms   share"
    for row in rows:
        yield f"    {row['name']:<{width}}  {row['phase']:<8} {_figures(row)} {row['ms'] / step:7.1%}"
        for kernel in row["kernels"][:KERNELS_SHOWN]:
            yield f"    {'':<{width + 10}} {_figures(kernel)}  {kernel['name'][:KERNEL_NAME_WIDTH]}"


def lines(record: dict[str, Any]) -> Iterator[str]:
    device = record["device"]
    yield f"{record['workload']} on {device['backend']} ({device['name']}), {record['implementation']}"
    for result in record["measurements"]:
        latency = result["latency_ms"]
        percentiles = "".join(f"  P{p} {latency[f'p{p}']:.3g} ms" for p in (10, 50, 90)) if latency else ""
        yield f"  {result['name']}  {result['throughput']:,.1f} {result['unit']}/s{percentiles}"
        if counts := [f"{name} {count:,}" for name, count in result.get("counts", {}).items() if count is not None]:
            yield f"    in a step: {', '.join(counts)}"
        if rows := [row for row in record["operator_profile"] if row["measurement"] == result["name"]]:
            yield from _profile(rows)
    yield f"  check  {record['check']['status']}"
