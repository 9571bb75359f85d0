"""Step times on an HDR histogram, with the buckets and percentiles of crates/core/src/timing/latency.rs."""

import base64
import math
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

LONGEST_NANOSECONDS = 24 * 3600 * 10**9
SIGNIFICANT_DIGITS = 3
# Three digits take 2,048 buckets of width 1, and then 1,024 for each doubling.
BITS = 11
# These open HdrHistogram's V2 encoding, and its deflated form.
PLAIN_COOKIE, DEFLATED_COOKIE = 0x1C849313, 0x1C849314


def _bits_dropped(nanoseconds: int) -> int:
    return max(nanoseconds.bit_length() - BITS, 0)


def _bucket(nanoseconds: int) -> int:
    nanoseconds = min(nanoseconds, LONGEST_NANOSECONDS)
    dropped = _bits_dropped(nanoseconds)
    return (dropped << (BITS - 1)) + (nanoseconds >> dropped)


def summary(nanoseconds: Sequence[int]) -> dict[str, float]:
    """The record's `latency_ms`. Percentiles are right to 0.1%; the extremes and the mean are exact."""
    times = sorted(nanoseconds)

    def at(percentile: int) -> int:
        time = times[math.ceil(percentile / 100 * len(times)) - 1]
        upper_edge = time | ((1 << _bits_dropped(time)) - 1)
        return min(upper_edge, times[-1])

    percentiles = {f"p{percentile}": at(percentile) for percentile in (10, 50, 90, 95, 99)}
    figures = {"min": times[0], **percentiles, "max": times[-1], "mean": sum(times) / len(times)}
    return {"count": len(times), **{name: value / 1e6 for name, value in figures.items()}}


def _zigzag_leb128(number: int) -> Iterator[int]:
    rest = 2 * number if number >= 0 else -2 * number - 1
    while rest >= 0x80:
        yield rest & 0x7F | 0x80
        rest >>= 7
    yield rest


def encoded(nanoseconds: Sequence[int]) -> str:
    """The record's `histogram`."""
    counts, following = bytearray(), 0
    for bucket, count in sorted(Counter(map(_bucket, nanoseconds)).items()):
        if empty := bucket - following:
            # A negative number stands for a run of empty buckets.
            counts.extend(_zigzag_leb128(-empty if empty > 1 else 0))
        counts.extend(_zigzag_leb128(count))
        following = bucket + 1
    header = struct.pack(">4I2Qd", PLAIN_COOKIE, len(counts), 0, SIGNIFICANT_DIGITS, 1, LONGEST_NANOSECONDS, 1.0)
    deflated = zlib.compress(header + counts)
    return base64.b64encode(struct.pack(">2I", DEFLATED_COOKIE, len(deflated)) + deflated).decode("ascii")
