"""Prepares numba for a twin."""

import os

from harness import Run, RunError


def prepare(run: Run, remedy: str = "use --backend cpu") -> None:
    """Call it before importing numba, which reads its number of threads then."""
    if run.backend != "cpu":
        raise RunError("unavailable", f"the numba twin runs on cpu only; {remedy}")
    os.environ["NUMBA_NUM_THREADS"] = str(run.settings["threads"])
