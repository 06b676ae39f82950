"""The processes that nvidia-smi lists, without those that a process's name makes up.

A process chooses its own name, and nvidia-smi prints it unquoted. So a name with a newline in it can pose as another
row. A query without the names cannot be forged, and settles which rows are real. It costs another run of nvidia-smi,
so it is made only when the list has changed.
"""

from collections.abc import Callable
from dataclasses import replace

from exporter.gpu.readings import Process
from exporter.gpu.smi import output
from exporter.process import Outcome

ByGpu = dict[str, list[Process]]
_NO_NAME = "[Not Found]"  # as nvidia-smi calls a process whose name it cannot read


class ProcessLists:
    def __init__(self) -> None:
        self._checked: dict[int | None, list[tuple[str, int]]] = {}

    def read(self, index: int | None, text: str, ask_without_names: Callable[[], Outcome]) -> ByGpu | None:
        """Return the processes in `text`, which lists those of one GPU or of all. None if it is not such a list."""
        if (listed := output.processes(text)) is None:
            return None
        rows = _rows(listed)
        if len(rows) < 2 or rows == self._checked.get(index):  # a forged row always comes after a real one
            return listed
        outcome = ask_without_names()
        if outcome.error:
            return None
        real = output.processes(outcome.stdout) if outcome.code == 0 else None
        if real is None or _rows(real) == rows:  # None: a wrapper allows only the usual query, and would refuse again
            self._checked[index] = rows
            return listed
        return {uuid: [_named(process, listed.get(uuid, [])) for process in real[uuid]] for uuid in real}


def _rows(processes: ByGpu) -> list[tuple[str, int]]:
    return [(uuid, process.pid) for uuid in processes for process in processes[uuid]]


def _named(process: Process, listed: list[Process]) -> Process:
    """Give the process its name, unless the list has none for it, or has two."""
    names = {other.name for other in listed if other.pid == process.pid}
    return replace(process, name=names.pop() if len(names) == 1 else _NO_NAME)
