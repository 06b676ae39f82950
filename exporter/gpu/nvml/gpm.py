"""Activity from GPU Performance Monitoring (Hopper and later): the mean from one collection to the next."""

import ctypes
import math
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import pynvml as nvml

from exporter.gpu.nvml import direct, errors
from exporter.gpu.readings import Labels, Series

_PERCENT, _MIB = 0.01, 1 << 20
_SHORTEST_WINDOW = 0.11
"""NVML wants its two samples more than 100 ms apart."""

Metrics = Mapping[str, tuple[int, float]]

_SHARED: Metrics = {
    "sm_activity_ratio": (nvml.NVML_GPM_METRIC_SM_UTIL, _PERCENT),
    "sm_occupancy_ratio": (nvml.NVML_GPM_METRIC_SM_OCCUPANCY, _PERCENT),
    "tensor_activity_ratio": (nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, _PERCENT),
    "pcie_throughput_tx_bytes_per_second": (nvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, _MIB),
    "pcie_throughput_rx_bytes_per_second": (nvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, _MIB),
}
WHOLE_GPU: Metrics = {
    **_SHARED,
    "dram_activity_ratio": (nvml.NVML_GPM_METRIC_DRAM_BW_UTIL, _PERCENT),
    "nvlink_throughput_tx_bytes_per_second": (nvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, _MIB),
    "nvlink_throughput_rx_bytes_per_second": (nvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, _MIB),
}
MIG_INSTANCE: Metrics = {
    "mig_graphics_activity_ratio": (nvml.NVML_GPM_METRIC_GRAPHICS_UTIL, _PERCENT),
    **{f"mig_{name}": metric for name, metric in _SHARED.items()},
}


class Sampler:
    def __init__(self, take: Callable[[Any], object], metrics: Metrics, labels: Labels = ()) -> None:
        self._take = take
        self._wanted = [_output(name, labels, factor) for name, (_, factor) in metrics.items()]
        self._query = direct.plain(nvml.c_nvmlGpmMetricsGet_t)(nvml.NVML_GPM_METRICS_GET_VERSION, len(metrics))
        for slot, (metric_id, _) in zip(self._query.metrics, metrics.values(), strict=False):
            slot.metricId = metric_id
        self._codes = direct.column(self._query.metrics, "nvmlReturn", "I")[: len(metrics)]
        self._results = direct.column(self._query.metrics, "value", "d")[: len(metrics)]
        self._has_worked = False
        self._samples: list[Any] = []
        self._taken_at: float | None = None
        self._supported = True
        self._values: dict[Series, float] = {}

    def read(self) -> Mapping[Series, float]:
        """Nothing on the first call. A call that follows another too closely gets that one's values."""
        now = time.monotonic()
        if not self._supported or (self._taken_at is not None and now - self._taken_at < _SHORTEST_WINDOW):
            return self._values
        try:
            while len(self._samples) < 2:
                self._samples.append(nvml.nvmlGpmSampleAlloc())
            self._samples.reverse()
            self._take(self._samples[1])
            self._values = {} if self._taken_at is None else self._compare()
            self._taken_at = time.monotonic()
        except nvml.NVMLError as error:
            # Once it has worked, a refusal is passing: a profiler can borrow the counters.
            self._supported = self._has_worked or error.value not in errors.UNSUPPORTED
            self._values, self._taken_at = {}, None
        return self._values

    def close(self) -> None:
        while self._samples:
            nvml.nvmlGpmSampleFree(self._samples.pop())

    def _compare(self) -> dict[Series, float]:
        self._query.sample1, self._query.sample2 = self._samples
        direct.call("nvmlGpmMetricsGet", ctypes.byref(self._query))
        self._has_worked = True
        return {
            series: round(value * factor * 1e6) / 1e6
            for (series, factor), code, value in zip(self._wanted, self._codes, self._results, strict=True)
            if not code and math.isfinite(value)
        }


@cache
def _output(name: str, labels: Labels, factor: float) -> tuple[Series, float]:
    """All GPUs share their keys, so that a collection has less memory to fetch."""
    return (name, labels), factor
