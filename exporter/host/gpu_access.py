"""Why this process sees no GPU at all.

The driver's errors read the same on a node without GPUs and in a container that was given none. The PCI bus tells the
two apart, since every container sees it in /sys.
"""

import os
from dataclasses import replace

from exporter.gpu.readings import Backend, Reading
from exporter.host import pci
from exporter.host.root import Root, UnreadableError

_CONTROL_DEVICE = "/dev/nvidiactl"

EXPLANATIONS = {
    "no_gpu_on_node": "this machine has no NVIDIA compute GPU on its PCI bus",
    "driver_not_loaded": "this machine has GPUs, but the NVIDIA driver holds none; run `nvidia-gpu-exporter doctor`",
    "no_device_files": (
        f"this machine has GPUs and their driver, but {_CONTROL_DEVICE} is missing here; a container gets it from the "
        "NVIDIA runtime, by the chart's runtimeClassName or by `docker run --gpus=all`"
    ),
    "permission_denied": f"this user may not open {_CONTROL_DEVICE}; add the user to the group that owns it",
}
"""By the `reason` label of `nvidia_smi_no_gpu_info`."""


def reason(root: Root) -> str:
    """Return a key of EXPLANATIONS, or "" if none of them holds or the bus cannot be read."""
    root.refresh()
    try:
        gpus = pci.read(root).gpus
        if not gpus:
            return "no_gpu_on_node"
        if not any(gpu.driver == "nvidia" for gpu in gpus):
            return "driver_not_loaded"
        if not root.exists(_CONTROL_DEVICE):
            return "no_device_files"
        return "" if os.access(root.locate(_CONTROL_DEVICE), os.R_OK | os.W_OK) else "permission_denied"
    except UnreadableError:
        return ""


class Explained:
    """A backend for this machine's own GPUs, whose readings say why they have none."""

    def __init__(self, backend: Backend, root: Root) -> None:
        self._backend, self._root = backend, root

    def start(self) -> None:
        self._backend.start()

    def close(self) -> None:
        self._backend.close()

    def read(self, deadline: float) -> Reading:
        reading = self._backend.read(deadline)
        if reading.gpus or reading.timed_out or not (found := reason(self._root)):
            return reading
        error = "; ".join(filter(None, (reading.error, EXPLANATIONS[found])))
        return replace(reading, error=error, no_gpu_reason=found)
