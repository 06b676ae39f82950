"""How both programs start a command, and how they end on Ctrl-C or a closed pipe."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType


def run(module: str, argv: Sequence[str]) -> int:
    """The exit status of the module's `main`. It is imported only now, so that no command pays for another."""
    try:
        status = int(_load(module).main(argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # piped into head; without this, Python complains again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _load(module: str) -> ModuleType:
    """Import a command. What an import creates lives for ever, so the garbage collector need not search it."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


# Python keeps its call stack in blocks of 16 KiB, and maps and unmaps one at each call that crosses the end of a block.
# Nested imports would do that thousands of times. Below one large frame, Python takes a block that has room for them.
_load.__code__ = _load.__code__.replace(co_stacksize=1 << 14)
