"""`nvidia_smi_gpu_fault` as text. Most signs are judged again only when a value that they can see has changed."""

from collections.abc import Sequence

from exporter.gpu import health
from exporter.gpu.readings import Gpu
from exporter.metrics import text
from exporter.metrics.names import family

_FAMILY = family("gpu_fault", ())
_HEADER = text.header(_FAMILY.name, _FAMILY.help)

# These read values that move with the load, or a GPU's series, and are judged at every collection.
_ALWAYS = ("pcie_link_narrow", "thermal_margin", "slower", "hotter", "nvlink_missing", "memory_unrepairable")
MOVING = tuple(sign for sign in health.SIGNS if sign.name in _ALWAYS)
STEADY = tuple(sign for sign in health.SIGNS if sign.name not in _ALWAYS)

# All that the other signs read. A test compares this with what they ask for.
_REASONS = ("gpu_idle", "hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
STEADY_FIELDS = (
    *("gpu_recovery_action", "ecc.errors.uncorrected.volatile.total", health.SRAM_THRESHOLD, health.INFOROM_VALID),
    *("remapped_rows.pending", "remapped_rows.failure", "retired_pages.pending"),
    *("fabric.state", "fabric.status", "fabric.health.summary"),
    *("fabric.health.route_unhealthy", "fabric.health.incorrect_configuration"),
    *("ecc.mode.current", "enforced.power.limit [W]", "power.limit [W]", "c2c.mode"),
    *(f"clocks_{kind}_reasons.{reason}" for kind in ("event", "throttle") for reason in _REASONS),
)


class Faults:
    def __init__(self) -> None:
        self._state: object = None
        self._steady_lines = ""

    def render(self, gpus: Sequence[Gpu]) -> bytes:
        gpus = [gpu for gpu in gpus if not gpu.problem]  # `gpu_up` tells of the others
        state = [(gpu.uuid, gpu.pci_bus_id, gpu.info, *map(gpu.fields.get, STEADY_FIELDS)) for gpu in gpus]
        if state != self._state:
            self._state, self._steady_lines = state, _lines(gpus, STEADY)
        lines = self._steady_lines + _lines(gpus, MOVING)
        return text.encode(_HEADER + lines) if lines else b""


def _lines(gpus: Sequence[Gpu], signs: Sequence[health.Sign]) -> str:
    labels = [
        {"uuid": gpu.uuid, "pci_bus_id": gpu.pci_bus_id, "fault": finding.sign}
        for gpu, findings in zip(gpus, health.faults(gpus, signs), strict=True)
        for finding in findings
    ]
    return "".join([f"{_FAMILY.name}{text.labels(each)} 1\n" for each in labels])
