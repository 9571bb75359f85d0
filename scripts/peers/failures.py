"""Why a twin's run ends without a result, in the record's terms."""

import re
from collections.abc import Callable, Collection

EXIT_CODES = {"usage": 2, "input": 2, "unavailable": 3, "interrupted": 130}
# How PyTorch's allocators, CUDA, cuBLAS and cuDNN say it. An "illegal memory access" is something else.
NO_MEMORY = re.compile(
    r"out of memory|DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
    r"|_STATUS_ALLOC_FAILED|_ALLOCATION_FAILED"
)


class RunError(Exception):
    """A failure whose `kind` is one of the record's, and whose message gives the remedy."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def require_known(subject: str, value: str, known: Collection[str]) -> None:
    """Refuses what only a newer binary can have exported, rather than run something else in its place."""
    if value not in known:
        message = f"the export's {subject} is `{value}`, and this twin knows only {', '.join(known)}"
        raise RunError("input", f"{message}; use the twins that came with the binary")


def first_line(cause: BaseException) -> str:
    return str(cause).strip().partition("\n")[0] or type(cause).__name__


def is_out_of_memory(cause: BaseException) -> bool:
    return isinstance(cause, MemoryError) or NO_MEMORY.search(str(cause)) is not None


def attempt(action: Callable[[], None]) -> RunError | None:
    """Gives the failures that a user can remedy. Any other keeps its traceback."""
    try:
        action()
    except RunError as error:
        return error
    except KeyboardInterrupt:
        return RunError("interrupted", "interrupted")
    except ModuleNotFoundError as cause:
        return RunError("unavailable", f"this Python lacks {cause.name}; run `burnmark install-twins`")
    except (MemoryError, RuntimeError) as cause:
        if not is_out_of_memory(cause):
            raise
        return RunError("out_of_memory", "out of memory; lower --batch-size or the size")
    return None
