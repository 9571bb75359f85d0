"""Tells PyTorch's profiler which of Burnmark's operators and phases the work belongs to."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from trace_reading import OPERATOR, PHASE_END

_IDLE = nullcontext()
_marking = False


@contextmanager
def switched_on() -> Iterator[None]:
    """Only profiled steps pay for the profiler's ranges."""
    global _marking
    _marking = True
    try:
        yield
    finally:
        _marking = False


def operator(name: str) -> AbstractContextManager[object]:
    """The work inside, and its backward pass, count as the operator `name`. These do not nest.

    Switched off, it still costs about as much as a module's search for hooks. So the twins call `forward` inside it.
    """
    # A compiled graph must not depend on `_marking`, or profiling would compile another.
    if torch.compiler.is_compiling() or not _marking:
        return _IDLE
    return torch.profiler.record_function(OPERATOR + name)


def end_phase(phase: str) -> None:
    """The work since the last such mark was of this phase."""
    if _marking:
        with torch.profiler.record_function(PHASE_END + phase):
            pass
