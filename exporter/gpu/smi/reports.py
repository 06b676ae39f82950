"""The health values that `--query-gpu` does not have, read from nvidia-smi's reports for people.

Each function returns the GPUs with what one report adds to them. Text that it does not understand adds nothing.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from exporter.gpu.health import INFOROM_VALID, UNREPAIRABLE
from exporter.gpu.readings import Gpu, Series, bus_id, uuid_label

LINK_STATUS: tuple[str, ...] = ("nvlink", "-s")
LINK_ERRORS: tuple[str, ...] = ("nvlink", "-e")
FULL: tuple[str, ...] = ("-q",)
SUMMARY: tuple[str, ...] = ()  # the table that nvidia-smi prints without arguments
MEMORY_ERRORS: tuple[str, ...] = ("-q", "-d", "ECC")  # the part of the full report that one look needs

_HEADING = re.compile(r"^GPU (?:\d+: .*\(UUID: (\S+)\)|([0-9A-Fa-f:.]+))[ \t\r]*$", re.M)
_LINK_STATE = re.compile(r"^\s+Link (\d{1,3}): *(\S.*?)\s*$", re.M)
_LINK_COUNTER = re.compile(r"^\s+Link (\d{1,3}): *([A-Za-z ]+): *(\d{1,20})\s*$", re.M)
_ERROR_TYPES = {
    "replay errors": "replay",
    "recovery errors": "recovery",
    "crc errors": "crc",
    "total link recovery events": "link_recovery",
    "symbol errors": "symbol",
}
_UNREPAIRABLE = re.compile(r"^\s+Unrepairable Memory\s*: (Yes|No)\b", re.M)
_REPLAYS = re.compile(r"^\s+Replays Since Reset\s*: (\d{1,20})\b", re.M | re.I)
_CORRUPT_INFOROM = re.compile(r"^WARNING: infoROM is corrupted at gpu (\S+)", re.M)


def with_link_status(gpus: Sequence[Gpu], text: str) -> list[Gpu]:
    """A GPU whose links are all down lists none of them. It is given those of its siblings, each as down."""
    sections = list(_sections(gpus, text))
    ports: dict[str, set[str]] = {}
    for gpu, section in sections:
        ports.setdefault(gpu.info.get("name", ""), set()).update(link for link, _ in _LINK_STATE.findall(section))
    found = []
    for gpu, section in sections:
        states = {link: _is_up(state) for link, state in _LINK_STATE.findall(section)}
        if "all links are inactive" in section.lower():
            states = dict.fromkeys(sorted(ports[gpu.info.get("name", "")], key=int), False)
        links: dict[Series, float] = {("nvlink_up", (("link", link),)): int(bool(up)) for link, up in states.items()}
        found.append(gpu if None in states.values() else _with(gpu, links))
    return found


def with_link_errors(gpus: Sequence[Gpu], text: str) -> list[Gpu]:
    found = []
    for gpu, section in _sections(gpus, text):
        counters: dict[Series, float] = {
            ("nvlink_errors_total", (("link", link), ("type", _ERROR_TYPES[name.lower()]))): int(count)
            for link, name, count in _LINK_COUNTER.findall(section)
            if name.lower() in _ERROR_TYPES
        }
        found.append(_with(gpu, counters))
    return found


def with_report(gpus: Sequence[Gpu], text: str) -> list[Gpu]:
    found = []
    for gpu, section in _sections(gpus, text):
        series: dict[Series, float] = {}
        if flag := _UNREPAIRABLE.search(section):
            series[UNREPAIRABLE] = int(flag[1] == "Yes")
        if replays := _REPLAYS.search(section):
            series["pcie_replays_total", ()] = int(replays[1])
        found.append(_with(gpu, series))
    return with_warnings(found, text)


def with_warnings(gpus: Sequence[Gpu], text: str) -> list[Gpu]:
    """Older drivers have no field for a corrupt InfoROM, only a warning under their output."""
    corrupt = {bus_id(address) for address in _CORRUPT_INFOROM.findall(text)} - {""}
    return [
        replace(gpu, fields={**gpu.fields, INFOROM_VALID: 0}) if gpu.info and gpu.pci_bus_id in corrupt else gpu
        for gpu in gpus
    ]


def _sections(gpus: Sequence[Gpu], text: str) -> Iterator[tuple[Gpu, str]]:
    """Yield each GPU with the text under its heading, which gives either its UUID or its address."""
    parts = _HEADING.split(text)[1:]
    sections = {
        uuid_label(uuid) if uuid else bus_id(address): section
        for uuid, address, section in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    }
    sections.pop("", None)
    return ((gpu, sections.get(gpu.uuid) or sections.get(gpu.pci_bus_id, "")) for gpu in gpus)


def _is_up(state: str) -> bool | None:
    word = state.strip("<>").lower()
    if word == "inactive":
        return False
    return True if word == "sleep" or word.endswith("b/s") else None


def _with(gpu: Gpu, series: Mapping[Series, float]) -> Gpu:
    return replace(gpu, series={**gpu.series, **series}) if series else gpu
