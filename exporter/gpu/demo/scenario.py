"""`--demo-config`: how many GPUs the simulated node has, and what goes wrong when."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from exporter.config_file import Section, load_yaml

VERSION = 1
MAX_GPUS = 128
MAX_FAULTS = 1000

GPU_FAULTS = (
    *("lost", "hang", "reset", "xid", "ecc", "remap_pending", "remap_failure"),
    *("thermal", "power_brake", "fabric", "nvlink", "pcie"),
    *("sram", "unrepairable", "inforom", "hw_slowdown", "thermal_margin", "slow", "hot"),
    *("vbios", "ecc_off", "power_limit", "nvlink_errors", "pcie_replays"),
)
NODE_FAULTS = ("driver", "host")


@dataclass(frozen=True)
class Fault:
    kind: str
    gpu: int = 0
    after: float = 0
    lasts: float = math.inf
    xid: int = 0
    check: str = ""

    def active(self, elapsed: float) -> bool:
        return self.after <= elapsed < self.after + self.lasts


@dataclass(frozen=True)
class Scenario:
    gpus: int = 8
    mig: tuple[int, ...] = (7,)
    """The GPUs that are split into instances."""
    faults: tuple[Fault, ...] = ()


def load(path: Path, checks: Collection[str]) -> Scenario:
    """`checks` are the host checks that a fault may name. Raises ConfigError."""
    file = Section(str(path), load_yaml(path), ("version", "gpus", "mig", "faults"))
    if file.get("version", VERSION) != VERSION:
        raise file.error("version", f"this release reads version {VERSION}")
    gpus = file.get("gpus", Scenario.gpus)
    if not 1 <= gpus <= MAX_GPUS:
        raise file.error("gpus", f"expected 1 to {MAX_GPUS}")
    mig = file.get("mig", [gpus - 1] if gpus > 1 else [])
    if not all(type(index) is int and 0 <= index < gpus for index in mig):
        raise file.error("mig", f"expected a list of GPU indexes from 0 to {gpus - 1}")
    entries: list[object] = file.get("faults", [])
    if len(entries) > MAX_FAULTS:
        raise file.error("faults", f"more than {MAX_FAULTS}")
    keys = ("kind", "gpu", "after", "for", "xid", "check")
    faults = [_fault(Section(f"{path}: fault {n}", entry, keys), gpus, checks) for n, entry in enumerate(entries, 1)]
    return Scenario(gpus, tuple(mig), tuple(faults))


def _fault(entry: Section, gpus: int, checks: Collection[str]) -> Fault:
    kind = entry.choice("kind", (*GPU_FAULTS, *NODE_FAULTS))
    for key, applies in (("gpu", kind in GPU_FAULTS), ("xid", kind == "xid"), ("check", kind == "host")):
        if key in entry and not applies:
            raise entry.error(key, f"does not go with kind {kind}")
    gpu, xid = entry.get("gpu", 0), entry.get("xid", 0)
    if not 0 <= gpu < gpus:
        raise entry.error("gpu", f"expected an index from 0 to {gpus - 1}")
    if kind == "xid" and not 1 <= xid <= 999:
        raise entry.error("xid", "expected a code from 1 to 999")
    check = entry.choice("check", checks) if kind == "host" else ""
    return Fault(kind, gpu, entry.duration("after", 0), entry.duration("for", math.inf), xid, check)
