"""Says what each generation of NVIDIA GPU needs from a driver, by PCI device id.

A limit stands here only where it is certain: an id that no row covers is taken to work with any driver. The first
branches are those in which the README of NVIDIA's open kernel modules first lists a GPU of the generation.
"""

from exporter.frozen import frozen
from exporter.host import versions
from exporter.host.facts import Flavour

NVIDIA = 0x10DE
NVSWITCHES = frozenset({0x1AC2, 0x1AE8, *range(0x1AF0, 0x1B00), *range(0x22A0, 0x22B0)})
# HGX B200 and B300: their switches are not on the host's bus. GB200 and GB300 trays run no Fabric Manager.
NVLINK5_GPUS = frozenset({0x2901, 0x2909, 0x3182})
FIRST_OPEN_BRANCH = 515
LAST_PROPRIETARY_BRANCH = 610  # from 615 on there is only the open module
# Models that drivers list later than the rest of their generation. A driver that does not list a GPU may still drive
# it, so this guides an installation and fails no check.
_FIRST_LISTED_IN = {0x2335: 550, 0x233B: 565}  # H200, H200 NVL


@frozen
class Generation:
    name: str
    first_id: int
    last_id: int
    flavour: Flavour = ""  # the only module that works; "" if both do
    min_branch: int | None = None
    max_branch: int | None = None


KEPLER = Generation("Kepler or older", 0x0000, 0x133F, "proprietary", max_branch=470)
_GENERATIONS = (  # the first match counts
    KEPLER,
    Generation("Maxwell, Pascal or Volta", 0x1340, 0x1DF6, "proprietary", max_branch=580),
    Generation("Grace Hopper", 0x2342, 0x2342, "open", min_branch=535),
    Generation("Grace Hopper", 0x2348, 0x2348, "open", min_branch=535),
    Generation("Hopper", 0x2300, 0x233F, min_branch=520),
    Generation("Ada", 0x2680, 0x28FF, min_branch=520),
    Generation("Turing or Ampere", 0x1E00, 0x25FF),
    Generation("Blackwell", 0x2E12, 0x2E12, "open", min_branch=580),
    Generation("Blackwell", 0x2900, 0x2FFF, "open", min_branch=570),
    Generation("Blackwell Ultra", 0x3180, 0x31FF, "open", min_branch=580),
)
_UNLISTED = Generation("unlisted", 0x0000, 0xFFFF)


def generation(device_id: int) -> Generation:
    return next((row for row in _GENERATIONS if row.first_id <= device_id <= row.last_id), _UNLISTED)


def oldest_branch_to_install(device_id: int) -> int | None:
    """Return the first branch that lists the GPU as supported, or None if any will do."""
    return _FIRST_LISTED_IN.get(device_id, generation(device_id).min_branch)


def unmet_need(device_id: int, version: str, flavour: Flavour) -> str:
    """Return why this driver cannot drive the GPU, or "" if it can."""
    needs, branch = generation(device_id), versions.numbers(version)[0]
    unmet = []
    if needs.flavour and flavour and flavour != needs.flavour:
        unmet.append(f"the {needs.flavour} module")
    if needs.max_branch and branch > needs.max_branch:
        unmet.append(f"branch {needs.max_branch} or older")
    if needs.min_branch and branch < needs.min_branch:
        unmet.append(f"branch {needs.min_branch} or newer")
    return f"is {needs.name}, and needs {' of '.join(unmet)}" if unmet else ""
