"""An nvidia-smi that hangs in the driver cannot be killed. Each round is a new process, and would add another."""

import contextlib
import re
import signal
from dataclasses import replace

from exporter.host import gather
from exporter.host.facts import Facts, Unknown
from exporter.host.root import Root
from remediator.execute.machine import Machine

_KILL = 1 << (signal.SIGKILL - 1)


def processes(root: Root) -> frozenset[int]:
    """Return the ids of the nvidia-smi processes that have been killed, and are still in a call to the driver."""
    found = set()
    for file in root.locate("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):  # it has just ended
            if file.read_bytes() != b"nvidia-smi\n":
                continue
            status = file.with_name("status").read_text()
            pending = re.findall(r"^(?:Sig|Shd)Pnd:\s*([0-9a-f]+)$", status, re.M)
            if re.search(r"^State:\s*[DR]", status, re.M) and any(int(mask, 16) & _KILL for mask in pending):
                found.add(int(file.parent.name))
    return frozenset(found)


class CautiousMachine(Machine):
    """It does not ask the driver while an earlier question is stuck there."""

    def look(self, settings: gather.Settings) -> Facts:
        if stuck := processes(self.root):
            unknown = Unknown(f"an earlier nvidia-smi (pid {min(stuck)}) is still stuck")
            return replace(gather.look(replace(settings, ask_driver=False)), gpu_states=unknown)
        return super().look(settings)
