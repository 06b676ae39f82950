"""The NVML call behind each of nvidia-smi's fields, for those that the batch does not bring.

Order matters: a probe is dropped when the batch or an earlier probe gives all of its fields, so fallbacks for older
drivers come after what they stand in for.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import pynvml as nvml

from exporter.gpu.health import INFOROM_VALID, UNREPAIRABLE
from exporter.gpu.nvml import direct, fabric
from exporter.gpu.nvml.units import flag, hertz, joules, mib_down, mib_up, ratio, watts
from exporter.gpu.readings import Series
from exporter.gpu.smi import cells

Handle = Any
Key = str | Series
"""A query field's CSV header, or a metric that nvidia-smi does not have."""
Values = Sequence[float | None]

SLOW = 180
"""Seconds for which a setting or a slow counter is kept. What shows a fault or a load is read at each collection."""

ECC_COUNTS = {
    f"ecc.errors.{kind}.{period}": (uncorrected, aggregate)
    for uncorrected, kind in enumerate(("corrected", "uncorrected"))
    for aggregate, period in enumerate(("volatile", "aggregate"))
}
"""Each with its nvmlMemoryErrorType_t and nvmlEccCounterType_t."""


@dataclass(frozen=True)
class Query:
    keys: Sequence[Key]
    read: Callable[[Handle], Values]
    static: bool = False
    """Cannot change while we hold the GPU, and so is read once."""
    branches: range = range(10_000)
    """The driver branches whose nvidia-smi has these fields."""
    every: float = 0
    """Seconds for which a value is kept, if it is costly to read or seldom changes."""


def _one(key: Key, call: Callable[..., Any], *arguments: int, to: Callable[[Any], Any] = int, **how: Any) -> Query:
    return Query((key,), lambda handle: (to(call(handle, *arguments)),), **how)


def _names(prefix: str, names: str, unit: str = "") -> list[Key]:
    return [f"{prefix}.{name}{unit}" for name in names.split()]


def _filled(call: Callable[..., Any], handle: Handle, structure: Any) -> Any:
    call(handle, ctypes.byref(structure))
    return structure


def _pci(handle: Handle) -> Values:
    info = nvml.nvmlDeviceGetPciInfo(handle)
    return info.domain, info.bus, info.device, info.pciDeviceId, info.pciSubSystemId


def _pci_class(handle: Handle) -> Values:
    info = _filled(nvml.nvmlDeviceGetPciInfoExt, handle, nvml.nvmlPciInfoExt_v1_t(version=nvml.nvmlPciInfoExt_v1))
    return info.baseClass, info.subClass


def _platform(handle: Handle) -> Values:
    kind = nvml.c_nvmlPlatformInfo_v2_t
    raw = bytes(_filled(nvml.nvmlDeviceGetPlatformInfo, handle, kind()))  # the binding would decode these bytes as text
    return [raw[member.offset] for member in (kind.slotNumber, kind.trayIndex, kind.hostId, kind.moduleId)]


def _memory() -> Iterator[Query]:
    def sizes(read: Callable[[Handle], Sequence[int]], rounded: Callable[[int], int], handle: Handle) -> Values:
        return list(map(rounded, read(handle)))

    old, new = nvml.c_nvmlMemory_t, nvml.c_nvmlMemory_v2_t
    for branches, rounded in ((range(550), mib_down), (range(550, 10_000), mib_up)):
        for prefix, function, kind, version, parts in (
            ("memory", "nvmlDeviceGetMemoryInfo_v2", new, nvml.nvmlMemory_v2, "total used free reserved"),
            ("memory", "nvmlDeviceGetMemoryInfo", old, None, "total used free"),
            ("protected_memory", "nvmlDeviceGetConfComputeProtectedMemoryUsage", old, None, "total used free"),
        ):
            read = direct.reader(function, kind, parts.split(), version)
            yield Query(_names(prefix, parts, " [MiB]"), partial(sizes, read, rounded), branches=branches)


_rates = direct.reader("nvmlDeviceGetUtilizationRates", nvml.c_nvmlUtilization_t, ("gpu", "memory"))
_margin = direct.reader(
    "nvmlDeviceGetMarginTemperature",
    nvml.c_nvmlMarginTemperature_v1_t,
    ("marginTemperature",),
    nvml.nvmlMarginTemperature_v1,
)


def _utilization(handle: Handle) -> Values:
    gpu, memory = _rates(handle)
    return ratio(gpu), ratio(memory)


def _gsp(handle: Handle) -> Values:
    enabled, default = ctypes.c_uint(), ctypes.c_uint()
    nvml.nvmlDeviceGetGspFirmwareMode(handle, enabled, default)
    return enabled.value, default.value


_SRAM = {
    "volatile.sram.parity": "volatileUncParity",
    "volatile.sram.secded": "volatileUncSecDed",
    "aggregate.sram.parity": "aggregateUncParity",
    "aggregate.sram.secded": "aggregateUncSecDed",
    "aggregate.sram.thresholdExceeded": "bThresholdExceeded",
    "aggregate.sram.l2": "aggregateUncBucketL2",
    "aggregate.sram.sm": "aggregateUncBucketSm",
    "aggregate.sram.mcu": "aggregateUncBucketMcu",
    "aggregate.sram.pcie": "aggregateUncBucketPcie",
    "aggregate.sram.other": "aggregateUncBucketOther",
}

_sram = direct.reader(
    "nvmlDeviceGetSramEccErrorStatus",
    nvml.c_nvmlEccSramErrorStatus_v1_t,
    _SRAM.values(),
    nvml.nvmlEccSramErrorStatus_v1,
)


def _inforom_is_valid(handle: Handle) -> int:
    try:
        nvml.nvmlDeviceValidateInforom(handle)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_CORRUPTED_INFOROM:
            return 0
        raise
    return 1


def _has_unrepairable_memory(handle: Handle) -> int:
    """In nvml.h the flag is the structure's only member. The binding puts a version first, and would always read 0."""
    status = (ctypes.c_uint * 2)()  # with room for the binding's layout
    direct.call("nvmlDeviceGetUnrepairableMemoryFlag_v1", handle, status)
    return flag(status[0])


def _histogram(handle: Handle) -> Values:
    banks = nvml.nvmlDeviceGetRowRemapperHistogram(handle)
    return banks.max, banks.high, banks.partial, banks.low, banks.none


_REASONS = {
    "gpu_idle": nvml.nvmlClocksEventReasonGpuIdle,
    "applications_clocks_setting": nvml.nvmlClocksEventReasonApplicationsClocksSetting,
    "sw_power_cap": nvml.nvmlClocksEventReasonSwPowerCap,
    "hw_slowdown": nvml.nvmlClocksEventReasonHwSlowdown,
    "hw_thermal_slowdown": nvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hw_power_brake_slowdown": nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "sw_thermal_slowdown": nvml.nvmlClocksEventReasonSwThermalSlowdown,
    "sync_boost": nvml.nvmlClocksEventReasonSyncBoost,
}


def _reasons(call: Callable[[Handle], int], handle: Handle) -> Values:
    return _reasons_in(call(handle))


@lru_cache(maxsize=64)
def _reasons_in(mask: int) -> Values:
    return [mask, *[1 if mask & bit else 0 for bit in _REASONS.values()]]


def _clock_reasons() -> Iterator[Query]:
    event = (nvml.nvmlDeviceGetSupportedClocksEventReasons, nvml.nvmlDeviceGetCurrentClocksEventReasons)
    throttle = (nvml.nvmlDeviceGetSupportedClocksThrottleReasons, nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
    for prefix, branches, (supported, current) in (
        ("clocks_event_reasons", range(535, 10_000), event),
        ("clocks_event_reasons", range(535, 10_000), throttle),
        ("clocks_throttle_reasons", range(535), throttle),
    ):
        yield _one(f"{prefix}.supported", supported, static=True, branches=branches)
        yield Query(_names(prefix, " ".join(["active", *_REASONS])), partial(_reasons, current), branches=branches)


def _clocks() -> Iterator[Query]:
    kinds = {
        "graphics": nvml.NVML_CLOCK_GRAPHICS,
        "sm": nvml.NVML_CLOCK_SM,
        "memory": nvml.NVML_CLOCK_MEM,
        "video": nvml.NVML_CLOCK_VIDEO,
    }
    for group, call, names, how in (
        ("current", nvml.nvmlDeviceGetClockInfo, "graphics sm memory video", {}),
        ("max", nvml.nvmlDeviceGetMaxClockInfo, "graphics sm memory", {"static": True}),
        (
            "applications",
            nvml.nvmlDeviceGetApplicationsClock,
            "graphics memory",
            {"branches": range(580), "every": SLOW},
        ),
        (
            "default_applications",
            nvml.nvmlDeviceGetDefaultApplicationsClock,
            "graphics memory",
            {"static": True, "branches": range(580)},
        ),
    ):
        for name in names.split():
            yield _one(f"clocks.{group}.{name} [MHz]", call, kinds[name], to=hertz, **how)


def _ecc() -> Iterator[Query]:
    for prefix, counter in ECC_COUNTS.items():
        _, aggregate = counter
        at = partial(_ecc_at, counter)
        yield _one(f"{prefix}.total", nvml.nvmlDeviceGetTotalEccErrors, *counter, every=SLOW if aggregate else 0)
        yield Query(_names(prefix, "device_memory dram"), partial(at, nvml.NVML_MEMORY_LOCATION_DRAM, 2), every=SLOW)
        yield Query(_names(prefix, "sram"), partial(at, nvml.NVML_MEMORY_LOCATION_SRAM, 1), every=SLOW)
        yield Query(_names(prefix, "cbu"), partial(at, nvml.NVML_MEMORY_LOCATION_CBU, 1), every=SLOW)


def _ecc_at(counter: tuple[int, int], location: int, spellings: int, handle: Handle) -> Values:
    return [nvml.nvmlDeviceGetMemoryErrorCounter(handle, *counter, location)] * spellings


def _inforom() -> Iterator[Query]:
    for name, part in (
        ("oem", nvml.NVML_INFOROM_OEM),
        ("ecc", nvml.NVML_INFOROM_ECC),
        ("pwr", nvml.NVML_INFOROM_POWER),
    ):
        header = f"inforom.{name}"
        yield _one(header, nvml.nvmlDeviceGetInforomVersion, part, to=partial(cells.value, header), static=True)


def _engines() -> Iterator[Query]:
    for name, call in (
        ("encoder", nvml.nvmlDeviceGetEncoderUtilization),
        ("decoder", nvml.nvmlDeviceGetDecoderUtilization),
        ("jpeg", nvml.nvmlDeviceGetJpgUtilization),
        ("ofa", nvml.nvmlDeviceGetOfaUtilization),
    ):
        yield _one(f"utilization.{name} [%]", call, to=lambda use_and_period: ratio(use_and_period[0]))


PROBES = (
    Query(_names("pci", "domain bus device device_id sub_device_id"), _pci, static=True),
    Query(_names("pci", "baseClass subClass"), _pci_class, static=True),
    _one("pcie.link.gen.max", nvml.nvmlDeviceGetMaxPcieLinkGeneration, static=True),
    _one("pcie.link.gen.gpumax", nvml.nvmlDeviceGetGpuMaxPcieLinkGeneration, static=True),
    _one("pcie.link.width.max", nvml.nvmlDeviceGetMaxPcieLinkWidth, static=True),
    Query(_names("pcie.link.gen", "current gpucurrent"), lambda h: [nvml.nvmlDeviceGetCurrPcieLinkGeneration(h)] * 2),
    _one("pcie.link.width.current", nvml.nvmlDeviceGetCurrPcieLinkWidth),
    _one("display_mode", nvml.nvmlDeviceGetDisplayMode, branches=range(575), every=SLOW),
    _one("display_attached", nvml.nvmlDeviceGetDisplayMode, branches=range(575, 10_000), every=SLOW),
    _one("display_active", nvml.nvmlDeviceGetDisplayActive, every=SLOW),
    _one("persistence_mode", nvml.nvmlDeviceGetPersistenceMode, every=SLOW),
    _one("accounting.mode", nvml.nvmlDeviceGetAccountingMode, every=SLOW),
    _one("accounting.buffer_size", nvml.nvmlDeviceGetAccountingBufferSize, static=True),
    _one("compute_mode", nvml.nvmlDeviceGetComputeMode, every=SLOW),
    _one("c2c.mode", nvml.nvmlDeviceGetC2cModeInfoV, to=attrgetter("isC2cEnabled"), static=True),
    _one(
        "vgpu_device_capability.mig_timeSlicing_mode",
        nvml.nvmlDeviceGetVgpuCapabilities,
        nvml.NVML_DEVICE_VGPU_CAP_MIG_TIMESLICING_ENABLED,
        every=SLOW,
    ),
    Query(_names("gsp.mode", "current default"), _gsp, static=True),
    Query(_names("dramEncryption.mode", "current pending"), nvml.nvmlDeviceGetDramEncryptionMode, every=SLOW),
    Query(_names("platform", "slot_number tray_index host_id module_id"), _platform, static=True),
    *_inforom(),
    _one(INFOROM_VALID, _inforom_is_valid, every=600),  # it reads the flash
    _one(UNREPAIRABLE, _has_unrepairable_memory),
    _one("fan.speed [%]", nvml.nvmlDeviceGetFanSpeed, to=ratio),
    _one("pstate", nvml.nvmlDeviceGetPerformanceState, to=lambda p: None if p == nvml.NVML_PSTATE_UNKNOWN else p),
    *_clock_reasons(),
    *_clocks(),
    *_memory(),
    Query(_names("utilization", "gpu memory", " [%]"), _utilization),
    *_engines(),
    Query(_names("encoder.stats", "sessionCount averageFps averageLatency"), nvml.nvmlDeviceGetEncoderStats),
    _one("temperature.gpu", nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU),
    _one("temperature.gpu", nvml.nvmlDeviceGetTemperatureV, nvml.NVML_TEMPERATURE_GPU),
    _one("temperature.gpu.tlimit", _margin),
    _one("power.draw [W]", nvml.nvmlDeviceGetPowerUsage, to=watts),
    _one("power.management", nvml.nvmlDeviceGetPowerManagementMode, to=flag, static=True, branches=range(575)),
    _one("power.limit [W]", nvml.nvmlDeviceGetPowerManagementLimit, to=watts, every=SLOW),
    _one("enforced.power.limit [W]", nvml.nvmlDeviceGetEnforcedPowerLimit, to=watts),
    _one("power.default_limit [W]", nvml.nvmlDeviceGetPowerManagementDefaultLimit, to=watts, static=True),
    Query(
        _names("power", "min_limit max_limit", " [W]"),
        lambda handle: [*map(watts, nvml.nvmlDeviceGetPowerManagementLimitConstraints(handle))],
        static=True,
    ),
    _one(("energy_joules_total", ()), nvml.nvmlDeviceGetTotalEnergyConsumption, to=joules),
    _one(("pcie_replays_total", ()), nvml.nvmlDeviceGetPcieReplayCounter),
    Query(_names("ecc.mode", "current pending"), nvml.nvmlDeviceGetEccMode, every=SLOW),
    *_ecc(),
    Query(_names("ecc.errors.uncorrected", " ".join(_SRAM)), _sram),
    _one(
        "retired_pages.single_bit_ecc.count",
        nvml.nvmlDeviceGetRetiredPages,
        nvml.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
        to=len,
    ),
    _one(
        "retired_pages.double_bit.count",
        nvml.nvmlDeviceGetRetiredPages,
        nvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR,
        to=len,
    ),
    _one("retired_pages.pending", nvml.nvmlDeviceGetRetiredPagesPendingStatus, to=flag),
    Query(_names("remapped_rows", "correctable uncorrectable pending failure"), nvml.nvmlDeviceGetRemappedRows),
    Query(_names("remapped_rows.histogram", "max high partial low none"), _histogram, every=SLOW),
    *(Query(fabric.HEADERS, read) for read in fabric.NEWEST_FIRST),
)

SAMPLED_PCIE_THROUGHPUT = tuple(
    _one(
        (f"pcie_throughput_{way}_bytes_per_second", ()),
        nvml.nvmlDeviceGetPcieThroughput,
        counter,
        to=lambda kb: kb * 1000,
    )
    for way, counter in (("tx", nvml.NVML_PCIE_UTIL_TX_BYTES), ("rx", nvml.NVML_PCIE_UTIL_RX_BYTES))
)
"""Each of these calls sleeps for 20 ms."""
