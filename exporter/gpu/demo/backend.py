"""A scenario played against the clock."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from exporter.gpu import health
from exporter.gpu.demo import h100
from exporter.gpu.demo.scenario import GPU_FAULTS, Fault, Scenario
from exporter.gpu.readings import HUNG, LOST, NEEDS_RESET, NO_CODE, Gpu, Options, Reading, Xid

_DRIVER_NOT_LOADED = 9
_DOWN = {"lost": (LOST, 15), "hang": (HUNG, NO_CODE), "reset": (NEEDS_RESET, 16)}
"""The GPU's problem, and NVML's return code."""
_SLOW_CLOCKS = dict.fromkeys(("clocks.current.graphics [MHz]", "clocks.current.sm [MHz]"), 780_000_000)
_SYMPTOMS: Mapping[str, Mapping[str, float]] = {
    "reset": {"gpu_recovery_action": 1},
    "ecc": {
        f"ecc.errors.uncorrected.{t}.{p}": 2
        for t in ("volatile", "aggregate")
        for p in ("total", "dram", "device_memory")
    },
    "remap_pending": {"remapped_rows.uncorrectable": 1, "remapped_rows.pending": 1},
    "remap_failure": {"remapped_rows.uncorrectable": 8, "remapped_rows.failure": 1},
    "thermal": {
        "temperature.gpu": 92,
        "temperature.gpu.tlimit": -7,
        "clocks_event_reasons.active": 0x48,
        "clocks_event_reasons.hw_slowdown": 1,
        "clocks_event_reasons.hw_thermal_slowdown": 1,
        **_SLOW_CLOCKS,
    },
    "power_brake": {
        "clocks_event_reasons.active": 0x88,
        "clocks_event_reasons.hw_slowdown": 1,
        "clocks_event_reasons.hw_power_brake_slowdown": 1,
        **_SLOW_CLOCKS,
    },
    "fabric": {"fabric.health.summary": 2, "fabric.health.route_unhealthy": 1},
    "pcie": {"pcie.link.width.current": 4},
    "sram": {health.SRAM_THRESHOLD: 1, "ecc.errors.uncorrected.aggregate.sram": 5},
    "inforom": {health.INFOROM_VALID: 0},
    "hw_slowdown": {"clocks_event_reasons.active": 0x8, "clocks_event_reasons.hw_slowdown": 1, **_SLOW_CLOCKS},
    "thermal_margin": {"temperature.gpu": 86, "temperature.gpu.tlimit": -1},
    "slow": {**_SLOW_CLOCKS, **dict.fromkeys(h100.POWER_DRAW, 410)},
    "hot": {"temperature.memory": 94},
    "ecc_off": dict.fromkeys(("ecc.mode.current", "ecc.mode.pending"), 0),
    "power_limit": dict.fromkeys(("power.limit [W]", "enforced.power.limit [W]"), 660),
}


class DemoBackend:
    def __init__(self, scenario: Scenario, options: Options, clock: Callable[[], float] = time.monotonic) -> None:
        self._scenario, self._options, self._clock = scenario, options, clock
        self._began, self._began_at = clock(), time.time()

    def start(self) -> None:
        """Time has run since construction."""

    def close(self) -> None:
        """Nothing is held."""

    def active_faults(self) -> list[Fault]:
        elapsed = self._clock() - self._began
        return [fault for fault in self._scenario.faults if fault.active(elapsed)]

    def read(self, deadline: float) -> Reading:
        elapsed = self._clock() - self._began
        faults, xids = self.active_faults(), list(self._xids(elapsed))
        if any(fault.kind == "driver" for fault in faults):
            return Reading("demo", (), _DRIVER_NOT_LOADED, "simulated: the driver is not loaded", xids=xids)
        gpus = [
            self._gpu(
                index, elapsed, [fault.kind for fault in faults if fault.kind in GPU_FAULTS and fault.gpu == index]
            )
            for index in range(self._scenario.gpus)
        ]
        code = next((_DOWN[fault.kind][1] for fault in faults if fault.kind in _DOWN), 0)
        return Reading("demo", gpus, code, timed_out=code == NO_CODE, xids=xids)

    def _gpu(self, index: int, elapsed: float, kinds: Sequence[str]) -> Gpu:
        problem = next((_DOWN[kind][0] for kind in _DOWN if kind in kinds), "")
        if problem in (LOST, HUNG):
            return Gpu(h100.uuid(index), h100.address(index), problem, last_info=h100.info(index))
        gpu = h100.read(index, self._scenario.gpus, elapsed, mig=index in self._scenario.mig)
        fields, series = dict(gpu.fields), dict(gpu.series)
        for kind in kinds:
            fields |= _SYMPTOMS.get(kind, {})
        if "nvlink" in kinds:
            series["nvlink_up", (("link", "0"),)] = 0
        if "unrepairable" in kinds:
            series[health.UNREPAIRABLE] = 1
        if "nvlink_errors" in kinds:
            series["nvlink_errors_total", (("link", "3"), ("type", "replay"))] = round(2 * elapsed)
        if "pcie_replays" in kinds:
            series["pcie_replays_total", ()] = round(5 * elapsed)
        info = {**gpu.info, "vbios_version": "00.00.01.00.00"} if "vbios" in kinds else gpu.info
        fields = {header: value for header, value in fields.items() if self._options.selection.wants(header)}
        processes = gpu.processes if self._options.compute_apps else None
        return replace(gpu, problem=problem, info=info, fields=fields, series=series, processes=processes)

    def _xids(self, elapsed: float) -> Iterator[Xid]:
        events: dict[tuple[int, int], list[float]] = {}
        for fault in self._scenario.faults:
            if fault.kind == "xid" and fault.after <= elapsed:
                events.setdefault((fault.gpu, fault.xid), []).append(fault.after)
        for (index, code), times in events.items():
            yield Xid(h100.uuid(index), code, len(times), self._began_at + max(times))
