"""Looks for the GSP firmware of a driver, in the places where the kernel would."""

from exporter.host import versions
from exporter.host.facts import PciDevice
from exporter.host.root import Root

_FIRST_TURING, _FIRST_GA10X = 0x1E00, 0x2200  # PCI device ids; GA100 lies between them, and uses Turing's file
_FIRST_BRANCH_WITH_TODAYS_NAMES = 530
_SUFFIXES = ("", ".xz", ".zst")


def missing(root: Root, version: str, release: str, gpus: tuple[PciDevice, ...]) -> list[str]:
    """Return the files that these GPUs would ask for and not get, such as "nvidia/570.86.15/gsp_ga10x.bin"."""
    tops = [top for path in ("/lib/firmware", "/usr/lib/firmware") for top in (path, f"{path}/updates")]
    places = [place for top in tops for place in (top, f"{top}/{release}")]
    if custom := root.text("/sys/module/firmware_class/parameters/path"):
        places.append(custom)
    names = sorted({_file_name(version, gpu) for gpu in gpus if gpu.device >= _FIRST_TURING})
    return [
        f"nvidia/{version}/{name}"
        for name in names
        if not any(root.glob(f"{place}/nvidia/{version}/{name}{suffix}") for place in places for suffix in _SUFFIXES)
    ]


def _file_name(version: str, gpu: PciDevice) -> str:
    if versions.numbers(version)[0] < _FIRST_BRANCH_WITH_TODAYS_NAMES:
        return "gsp*.bin"
    return "gsp_tu10x.bin" if gpu.device < _FIRST_GA10X else "gsp_ga10x.bin"
