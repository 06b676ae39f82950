"""What one reading of a node's GPUs says about the health of each.

`SIGNS` is the one source for the status page, for `doctor`, and for the metric `nvidia_smi_gpu_fault`. Each row names
the check and the alert that report it, and tests/monitoring/test_gpu_agreement.py holds the three to one answer.
A fault that only shows over time, such as an error rate, is a rule and no sign.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporter.gpu import siblings
from exporter.gpu.readings import NEEDS_RESET, UNKNOWN_ERROR, Gpu, Series
from exporter.gpu.siblings import Judged, held_back_by

INFOROM_VALID = "inforom.checksum_validation"
SRAM_THRESHOLD = "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded"
UNREPAIRABLE: Series = ("memory_unrepairable", ())

_MOST_RETIRED_PAGES = 63  # DCGM's limit
_WARM = 50  # °C. A cooler GPU that reports no thermal margin has no such sensor
_HOT = 80  # °C
_FABRIC_UNHEALTHY = 2
_RESETS = {1: "a reset", 4: "a drain and a reset", 6: "a reset of its bus"}
_REBOOTS = {2: "a reboot", 7: "a reboot of the system"}
_OTHER_RECOVERIES = {3: "a drain of peer traffic", 5: "a recovery of its IMEX domain"}


@dataclass(frozen=True)
class Sign:
    name: str  # the `fault` label
    check: str
    alert: str
    serious: bool  # its alert is critical
    judge: Callable[[Sequence[Gpu]], Judged]  # of a group of like GPUs


class Finding(NamedTuple):
    sign: str
    words: str  # "" if the GPU has the values for this sign, and they are good


def examine(gpus: Sequence[Gpu]) -> list[list[Finding]]:
    """Return, for each GPU in turn, one finding for each sign that its values can show."""
    return _judge(gpus, SIGNS, with_good=True)


def faults(gpus: Sequence[Gpu], only: Sequence[Sign] = ()) -> list[list[Finding]]:
    """Return, for each GPU in turn, what is wrong with it."""
    return _judge(gpus, only or SIGNS, with_good=False)


def _judge(gpus: Sequence[Gpu], signs: Sequence[Sign], *, with_good: bool) -> list[list[Finding]]:
    found: dict[int, list[Finding]] = {id(gpu): [] for gpu in gpus}
    # A GPU that needs a reset is down, but may still say why.
    for alike in (*siblings.groups(gpus), *([gpu] for gpu in gpus if gpu.problem)):
        for sign in signs:
            for gpu, words in sign.judge(alike):
                if words or with_good:
                    found[id(gpu)].append(Finding(sign.name, words))
    return [found[id(gpu)] for gpu in gpus]


def findings(gpu: Gpu) -> Iterator[tuple[str, bool]]:
    """Yield each thing that is wrong with a GPU taken alone, and whether it is serious."""
    return ((finding.words, BY_NAME[finding.sign].serious) for finding in faults([gpu])[0])


def _alone(test: Callable[[Gpu], str | None]) -> Callable[[Sequence[Gpu]], Judged]:
    """Make a judge of a test that needs no siblings. The test returns None where the GPU lacks the values."""
    return lambda alike: ((gpu, words) for gpu in alike if (words := test(gpu)) is not None)


def _if_set(value: float | None, words: str) -> str | None:
    if value is None:
        return None
    return words if value else ""


def _flag(header: str, words: str) -> Callable[[Sequence[Gpu]], Judged]:
    return lambda alike: ((gpu, words if gpu.fields[header] else "") for gpu in alike if header in gpu.fields)


def _reason(reason: str, words: str) -> Callable[[Sequence[Gpu]], Judged]:
    return _alone(lambda gpu: _if_set(held_back_by(gpu, reason), words))


def _recovery(actions: dict[int, str]) -> Callable[[Sequence[Gpu]], Judged]:
    def test(gpu: Gpu) -> str | None:
        action = gpu.fields.get("gpu_recovery_action")
        if action is None:
            return None
        return f"the driver asks for {actions[int(action)]}" if action in actions else ""

    return _alone(test)


def _other_recovery(gpu: Gpu) -> str | None:
    action = gpu.fields.get("gpu_recovery_action")
    if action is None:
        return None
    if not action or action in _RESETS or action in _REBOOTS:
        return ""
    return f"the driver asks for {_OTHER_RECOVERIES.get(int(action), f'recovery action {action:.0f}')}"


def _lost(gpu: Gpu) -> str:
    return "" if not gpu.problem or _down_for_a_reset(gpu) or _only_errors(gpu) else gpu.problem


def _only_errors(gpu: Gpu) -> str:
    """A GPU that still says who it is has not left the bus, so nothing shows that a reboot is needed."""
    return gpu.problem if gpu.problem == UNKNOWN_ERROR and gpu.info else ""


def _down_for_a_reset(gpu: Gpu) -> str:
    return gpu.problem if gpu.problem == NEEDS_RESET else ""


def _unrepairable(gpu: Gpu) -> str | None:
    pages = gpu.fields.get("retired_pages.single_bit_ecc.count", 0) + gpu.fields.get(
        "retired_pages.double_bit.count", 0
    )
    if pages >= _MOST_RETIRED_PAGES:
        return f"{pages:.0f} memory pages are retired, which leaves no room for more"
    return _if_set(gpu.series.get(UNREPAIRABLE), "it has unrepairable memory")


def _inforom(gpu: Gpu) -> str | None:
    valid = gpu.fields.get(INFOROM_VALID)
    return None if valid is None else _if_set(not valid, "its InfoROM is corrupt")


def _fabric_not_ready(gpu: Gpu) -> str | None:
    if gpu.fields.get("fabric.state") in (1, 2):
        return "the fabric is not ready"
    return _if_set(gpu.fields.get("fabric.status"), "fabric registration failed")


def _fabric_unhealthy(gpu: Gpu) -> str | None:
    if gpu.fields.get("fabric.health.route_unhealthy"):
        return "its NVLink routes are unhealthy"
    if gpu.fields.get("fabric.health.incorrect_configuration"):
        return "its NVLink fabric is wrongly configured"
    summary = gpu.fields.get("fabric.health.summary")
    return None if summary is None else _if_set(summary == _FABRIC_UNHEALTHY, "its NVLink fabric is unhealthy")


def _hardware_slowdown(gpu: Gpu) -> str | None:
    """Heat and the power brake set this flag too, and have signs of their own. So may a change to an idle state."""
    slowed = held_back_by(gpu, "hw_slowdown")
    if slowed and any(held_back_by(gpu, why) for why in ("hw_thermal_slowdown", "hw_power_brake_slowdown", "gpu_idle")):
        return ""
    return _if_set(slowed, "slowed by its hardware (HW Slowdown)")


def _thermal_margin(gpu: Gpu) -> str | None:
    margin, degrees = gpu.fields.get("temperature.gpu.tlimit"), gpu.fields.get("temperature.gpu", _WARM)
    if margin is None:  # before Hopper, it shows only in the driver holding the temperature
        is_held = degrees >= _HOT and held_back_by(gpu, "sw_thermal_slowdown") and not siblings.is_desktop_card(gpu)
        return f"too hot: the driver slows it down at {degrees:.0f} °C (SW Thermal Slowdown)" if is_held else None
    if margin == 0 and degrees < _WARM:
        return None
    if margin > 0 or (margin == 0 and siblings.is_desktop_card(gpu)):  # a laptop is built to run at its limit
        return ""
    return f"too hot: its thermal margin is {margin:.0f} °C"


# The checks' names are repeated here, since this package may not import the catalogue. A test compares them.
_RESET, _REPLACE = "gpu_needs_reset", "gpu_needs_replacement"
_NVLINK, _SLOWED, _OUTLIER, _SETTINGS = "gpu_nvlink_degraded", "gpu_slowed_down", "gpu_outlier", "gpu_settings_differ"
_RECOVERY_ALERT, _FABRIC_ALERT = "NvidiaGpuRecoveryActionNeeded", "NvidiaGpuFabricUnhealthy"

SIGNS = (
    Sign("lost", "gpu_missing", "NvidiaGpuLost", True, _alone(_lost)),
    Sign("down_for_reset", _RESET, "NvidiaGpuLost", True, _alone(_down_for_a_reset)),
    Sign("only_errors", "gpu_needs_inspection", "NvidiaGpuLost", True, _alone(_only_errors)),
    Sign("reset_requested", _RESET, _RECOVERY_ALERT, True, _recovery(_RESETS)),
    Sign("reboot_requested", "gpu_needs_reboot", _RECOVERY_ALERT, True, _recovery(_REBOOTS)),
    Sign("recovery_requested", "gpu_needs_inspection", _RECOVERY_ALERT, True, _alone(_other_recovery)),
    Sign(
        "uncorrectable_ecc",
        _RESET,
        "NvidiaGpuUncorrectableEccErrors",
        True,
        _flag("ecc.errors.uncorrected.volatile.total", "uncorrectable memory errors"),
    ),
    Sign(
        "row_remap_pending",
        _RESET,
        "NvidiaGpuRowRemapPending",
        False,
        _flag("remapped_rows.pending", "a row remap waits for a reset"),
    ),
    Sign(
        "page_retirement_pending",
        _RESET,
        "NvidiaGpuRetiredPagesPending",
        False,
        _flag("retired_pages.pending", "a page retirement waits for a reset"),
    ),
    Sign(
        "row_remap_failed",
        _REPLACE,
        "NvidiaGpuRowRemapFailure",
        True,
        _flag("remapped_rows.failure", "a row remap failed"),
    ),
    Sign(
        "sram_threshold",
        _REPLACE,
        "NvidiaGpuMemoryBeyondRepair",
        True,
        _flag(SRAM_THRESHOLD, "its SRAM errors have exceeded NVIDIA's threshold for replacement"),
    ),
    Sign("memory_unrepairable", _REPLACE, "NvidiaGpuMemoryBeyondRepair", True, _alone(_unrepairable)),
    Sign("inforom_corrupt", "gpu_inforom_corrupt", "NvidiaGpuInforomCorrupt", False, _alone(_inforom)),
    Sign("fabric_not_ready", "fabric_not_ready", _FABRIC_ALERT, True, _alone(_fabric_not_ready)),
    Sign("fabric_unhealthy", _NVLINK, _FABRIC_ALERT, True, _alone(_fabric_unhealthy)),
    Sign("nvlink_missing", _NVLINK, "NvidiaGpuNvlinkMissing", False, siblings.missing_links),
    Sign("pcie_link_narrow", "pcie_link_degraded", "NvidiaGpuPcieLinkNarrow", False, siblings.narrower),
    Sign(
        "thermal_slowdown",
        _SLOWED,
        "NvidiaGpuThermalSlowdown",
        False,
        _reason("hw_thermal_slowdown", "slowed by heat (HW Thermal Slowdown)"),
    ),
    Sign(
        "power_brake",
        _SLOWED,
        "NvidiaGpuPowerBrake",
        False,
        _reason("hw_power_brake_slowdown", "slowed by the power brake"),
    ),
    Sign("hardware_slowdown", _SLOWED, "NvidiaGpuHardwareSlowdown", False, _alone(_hardware_slowdown)),
    Sign("thermal_margin", _SLOWED, "NvidiaGpuThermalMarginLow", False, _alone(_thermal_margin)),
    Sign("slower", _OUTLIER, "NvidiaGpuSlowerThanSiblings", False, siblings.slower),
    Sign("hotter", _OUTLIER, "NvidiaGpuHotterThanSiblings", False, siblings.hotter),
    Sign("vbios_differs", _SETTINGS, "NvidiaGpuSettingsDiffer", False, siblings.firmware_differs),
    Sign("ecc_mode_differs", _SETTINGS, "NvidiaGpuSettingsDiffer", False, siblings.ecc_mode_differs),
    Sign("power_limit_differs", _SETTINGS, "NvidiaGpuSettingsDiffer", False, siblings.power_limit_differs),
)
BY_NAME = {sign.name: sign for sign in SIGNS}
