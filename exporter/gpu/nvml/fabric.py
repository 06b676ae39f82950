"""A GPU's NVLink fabric registration and health, with the numbers that the exec backend gives nvidia-smi's words."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import pynvml as nvml

from exporter.gpu.nvml import direct

_CONDITIONS = {
    "bandwidth": 0,
    "route_recovery_in_progress": 2,
    "route_unhealthy": 4,
    "access_timeout_recovery": 6,
    "partition_assigned": 12,
}
"""Where each one's two bits lie in the health mask."""
_TRUTH = (None, 1, 0, None)
"""What those bits mean. False is 2, so a healthy mask is not zero."""
_CORRECT_CONFIGURATION = 1

HEADERS = (
    "fabric.state",
    "fabric.status",
    "fabric.cliqueId",
    "fabric.health.summary",
    "fabric.health.incorrect_configuration",
    *(f"fabric.health.{name}" for name in _CONDITIONS),
)


@lru_cache(maxsize=64)
def _decode(state: int, status: int, clique: int, mask: int = 0, summary: int = 0) -> Sequence[float | None]:
    if state == nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return [None] * len(HEADERS)
    completed = state == nvml.NVML_GPU_FABRIC_STATE_COMPLETED
    configuration = mask >> 8 & 0xF
    return (
        state,
        status if completed else None,
        clique if completed else None,
        summary or None,
        0 if configuration == _CORRECT_CONFIGURATION else configuration or None,
        *[_TRUTH[mask >> shift & 3] for shift in _CONDITIONS.values()],
    )


def _reader(function: str, kind: Any, version: int | None, *more: str) -> Callable[[Any], Sequence[float | None]]:
    read = direct.reader(function, kind, ("state", "status", "cliqueId", *more), version)
    return lambda handle: _decode(*read(handle))


_VERSIONED = "nvmlDeviceGetGpuFabricInfoV"
NEWEST_FIRST = (
    _reader(_VERSIONED, nvml.c_nvmlGpuFabricInfo_v3_t, nvml.nvmlGpuFabricInfo_v3, "healthMask", "healthSummary"),
    _reader(_VERSIONED, nvml.c_nvmlGpuFabricInfo_v2_t, nvml.nvmlGpuFabricInfo_v2, "healthMask"),
    _reader("nvmlDeviceGetGpuFabricInfo", nvml.c_nvmlGpuFabricInfo_t, None),
)
