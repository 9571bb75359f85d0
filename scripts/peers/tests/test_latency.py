import base64
import random
import unittest
import zlib

import _support  # noqa: F401
import latency
from hdrh.histogram import HdrHistogram


def samples():
    """Bucket edges, neighbours with and without a gap, counts of several bytes, and random times."""
    yield [1]
    yield [0, 1, 3, 6, 2047, 2048, 2049, 2050, 4095, 4096, latency.LONGEST_NANOSECONDS]
    yield [5000] * 20_000 + [70_000] * 64
    generator = random.Random(0)
    for _ in range(10):
        scale = generator.uniform(6, 22)
        yield [round(generator.lognormvariate(scale, 1)) for _ in range(generator.randrange(1, 300))]


def reference(times):
    histogram = HdrHistogram(1, latency.LONGEST_NANOSECONDS, 3)
    for time in times:
        histogram.record_value(time)
    return histogram


class Latency(unittest.TestCase):
    def test_hdrh_reads_the_histogram_and_finds_its_own_buckets(self):
        for times in samples():
            decoded = HdrHistogram.decode(latency.encoded(times).encode())
            self.assertEqual(decoded.get_total_count(), len(times))
            self.assertEqual(bytes(decoded.counts), bytes(reference(times).counts))

    def test_the_header_is_that_of_hdrh(self):
        ours, theirs = (base64.b64decode(it) for it in (latency.encoded([7, 9000]), reference([7, 9000]).encode()))
        self.assertEqual(ours[:4], theirs[:4])
        # hdrh states the conversion ratio, its last field, as an integer.
        self.assertEqual(zlib.decompress(ours[8:])[:32], zlib.decompress(theirs[8:])[:32])

    def test_percentiles_are_bucket_edges_within_the_extremes(self):
        for times in samples():
            summary, histogram = latency.summary(times), reference(times)
            for percentile in (10, 50, 90, 95, 99):
                rank = -(-percentile * len(times) // 100)
                edge = histogram.get_highest_equivalent_value(sorted(times)[rank - 1])
                self.assertEqual(summary[f"p{percentile}"], min(edge, max(times)) / 1e6)
            self.assertEqual((summary["min"], summary["max"]), (min(times) / 1e6, max(times) / 1e6))

    def test_a_time_past_the_range_counts_as_the_longest(self):
        longest = latency.LONGEST_NANOSECONDS
        self.assertEqual(latency.encoded([9 * longest]), latency.encoded([longest]))
