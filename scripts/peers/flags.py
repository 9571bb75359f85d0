"""The command line of every twin."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"`{text}` is no whole number from 0 to {2**32 - 1}")
    return int(text)


def parse(implementations: Sequence[str], has_parity: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    purpose = "a folder that --export filled" + ("; with --parity, give it once for each export" if has_parity else "")
    add("--from", dest="exports", metavar="DIR", type=Path, action="append", required=True, help=purpose)
    add("--implementation", choices=implementations, default=implementations[0])
    add("--backend", choices=["cpu", "cuda", "mps"], default="cpu")
    add("--device", metavar="N", type=_count, help="which of the backend's devices (default: the export's)")
    purpose = "steps to run before timing (default: the export's, and at least 6 on a GPU)"
    add("--warmup-steps", metavar="N", type=_count, help=purpose)
    add("--profile-ops", action="store_true", help="after timing, run a few more steps for each operator's time")
    add("--out", type=Path, help="the run's folder (default: a new one under runs/)")
    add("--json", action="store_true", help="print the record in place of the summary")
    parser.set_defaults(parity=False)
    if has_parity:
        purpose = "time nothing, but compare with --export-updates: all of it, or the losses of a long run"
        add("--parity", nargs="?", const="all", choices=["all", "losses"], help=purpose)
    flags = parser.parse_args()
    if len(flags.exports) > 1 and not flags.parity:
        parser.error("a timed run replays one export; give --from once" + (", or add --parity" if has_parity else ""))
    return flags
