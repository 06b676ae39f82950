"""Compares a GPU with the node's other GPUs of the same model.

Each function takes one group of like GPUs, and yields every GPU that it can judge with what is wrong, or with "".
It yields nothing where a difference may be by design. docs/gpu-health.md gives the source of each threshold.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from exporter.gpu.readings import Gpu
from exporter.median import median

Judged = Iterator[tuple[Gpu, str]]

FEWEST_FOR_A_MEDIAN = 4
FEWEST_FOR_A_MAJORITY = 3
_BUSY = 0.9
_SLOW = 0.85  # of the median clock
_HOTTER_BY = 15
_HOT = {"temperature.gpu": ("core", 80), "temperature.memory": ("memory", 85)}
_SIMILAR_POWER = 1.15  # a GPU that draws more than this share of the median has a reason to be hotter
_AT_POWER_LIMIT = 0.9
_FULL_BOARD = 8
_LINKS_BEFORE_AMPERE = 6
_FABRIC_STARTING = (1, 2)

_DESKTOP = re.compile(r"GeForce|TITAN|Quadro|RTX(?!.*Server)")
# GPUs on a baseboard, whose links are wired. A PCIe card's links depend on which bridges someone has fitted.
_ON_A_BOARD = re.compile(r"(?!.*(?:PCIe|NVL\b)).*(?:SXM|HBM|\b(?:H20|H200|H800|G?B[123]00)\b)", re.IGNORECASE)
# Export models, such as the A800 and the H800, leave some of their links unused.
_USES_EVERY_LINK = re.compile(r"\b(?:A100|H100|H200|B200|B300)\b")


def groups(gpus: Sequence[Gpu]) -> list[list[Gpu]]:
    """Return the GPUs that are up, by model and board. One whose model is unknown has no siblings."""
    found: dict[object, list[Gpu]] = {}
    for number, gpu in enumerate(gpus):
        if not gpu.problem:
            name = gpu.info.get("name", "")
            is_known = name and not name.startswith("[")
            found.setdefault((name, gpu.info.get("pci.sub_device_id")) if is_known else number, []).append(gpu)
    return list(found.values())


def is_desktop_card(gpu: Gpu) -> bool:
    """Such cards are bought one by one, tuned by hand and stacked in any case, so their differences mean little."""
    return _is_desktop_name(gpu.info.get("name", ""))


@lru_cache(maxsize=64)
def _is_desktop_name(name: str) -> bool:
    return _DESKTOP.search(name) is not None


@lru_cache(maxsize=64)
def _is_on_a_board(name: str) -> bool:
    return _ON_A_BOARD.match(name) is not None


def held_back_by(gpu: Gpu, reason: str) -> float | None:
    """Return one of the reasons for a lowered clock, in either of its spellings."""
    value = gpu.fields.get(f"clocks_event_reasons.{reason}")
    return gpu.fields.get(f"clocks_throttle_reasons.{reason}") if value is None else value


def missing_links(alike: Sequence[Gpu]) -> Judged:
    """A guest that has part of a board, or a sibling in MIG mode, lacks links by design. So one must be sure."""
    name = alike[0].info.get("name", "")
    if not _is_on_a_board(name):
        return
    linked = [(gpu, links) for gpu in alike if _should_have_links(gpu) and (links := _links(gpu))]
    if len(linked) < 2:
        return
    counts = [sum(links) for _, links in linked]
    most, ports = max(counts), max(len(links) for _, links in linked)
    has_majority = counts.count(most) > len(counts) / 2 and ports > _LINKS_BEFORE_AMPERE
    if most and len(linked) >= _FULL_BOARD and _USES_EVERY_LINK.search(name):
        expected: float = ports  # also when a dead NVSwitch has cost every GPU the same links
    elif most == ports or has_majority:
        expected = most
    else:
        return
    for (gpu, _), count in zip(linked, counts, strict=True):
        yield gpu, f"only {count:.0f} of {expected:.0f} NVLinks are up" if count < expected else ""


def narrower(alike: Sequence[Gpu]) -> Judged:
    """An idle GPU may narrow its link, and a desktop's slots differ. A GPU in MIG mode reports no load."""
    widths = [width for gpu in alike if (width := gpu.fields.get("pcie.link.width.current"))]
    widest = max(widths, default=0)
    for gpu in alike:
        width, most = gpu.fields.get("pcie.link.width.current"), gpu.fields.get("pcie.link.width.max")
        is_busy = gpu.fields.get("utilization.gpu [%]", 0) > 0.2 or gpu.fields.get("mig.mode.current")
        if width and most and is_busy and not is_desktop_card(gpu):
            wider = sum(each > width for each in widths) if width < widest else 0
            is_narrow = width < most and wider >= 2 and 2 * wider >= len(widths)
            yield gpu, f"works on only {width:.0f} of {most:.0f} PCIe lanes" if is_narrow else ""


def slower(alike: Sequence[Gpu]) -> Judged:
    clock = "clocks.current.sm [MHz]"
    busy = _busy(alike, clock)
    if not busy:
        return
    usual = median(gpu.fields[clock] for gpu in busy)
    for gpu in busy:
        if gpu.fields[clock] < _SLOW * usual and not _has_heavier_work(gpu):
            yield gpu, f"runs at {gpu.fields[clock] / 1e6:.0f} MHz, and its busy siblings at {usual / 1e6:.0f} MHz"
        else:
            yield gpu, ""


def hotter(alike: Sequence[Gpu]) -> Judged:
    """A GPU's place in the chassis matters, so it must be hot as well as hotter, or else be slowed by its heat."""
    busy = _busy(alike, "temperature.gpu")
    if not busy:
        return
    usual = {header: _median(busy, header) for header in (*_HOT, "power.draw [W]")}
    few_are_slowed = sum(bool(held_back_by(gpu, "sw_thermal_slowdown")) for gpu in busy) < len(busy) / 2
    for gpu in busy:
        words = ""
        if gpu.fields.get("power.draw [W]", 0) <= _SIMILAR_POWER * usual["power.draw [W]"]:
            is_slowed = few_are_slowed and held_back_by(gpu, "sw_thermal_slowdown")
            for header, (part, hot) in _HOT.items():
                degrees = gpu.fields.get(header, 0)
                excess = degrees - usual[header]
                if degrees >= hot and (excess >= _HOTTER_BY or (is_slowed and excess > 0)):
                    words = (
                        f"its {part} is at {degrees:.0f} °C, and that of its busy siblings at {usual[header]:.0f} °C"
                    )
                    break
        yield gpu, words


def firmware_differs(alike: Sequence[Gpu]) -> Judged:
    """Only the first three parts of a VBIOS version are compared: one release ends differently on each variant."""
    return _odd_ones(alike, "VBIOS", lambda gpu: _release(gpu.info.get("vbios_version", "")))


@lru_cache(maxsize=64)
def _release(version: str) -> str:
    return ".".join(version.split(".")[:3]) if version[:1].isalnum() and "." in version else ""


def ecc_mode_differs(alike: Sequence[Gpu]) -> Judged:
    def mode(gpu: Gpu) -> str:
        enabled = gpu.fields.get("ecc.mode.current")
        return "" if enabled is None else ("on" if enabled else "off")

    return _odd_ones(alike, "ECC", mode)


def power_limit_differs(alike: Sequence[Gpu]) -> Judged:
    def limit(gpu: Gpu) -> str:
        watts = _power_limit(gpu)
        return f"{watts:.0f} W" if watts else ""

    # A GPU that shares its module's power budget with a CPU has a limit that moves.
    return _odd_ones([gpu for gpu in alike if not gpu.fields.get("c2c.mode")], "a power limit of", limit)


def _odd_ones(alike: Sequence[Gpu], what: str, setting: Callable[[Gpu], str]) -> Judged:
    """Without a majority, nothing tells which of the settings is meant."""
    known = [(gpu, value) for gpu in alike if (value := setting(gpu))]
    if len(known) < FEWEST_FOR_A_MAJORITY or is_desktop_card(alike[0]):
        return
    values = [value for _, value in known]
    usual = max(set(values), key=values.count)
    count = values.count(usual)
    if count > len(known) / 2:
        for gpu, value in known:
            yield gpu, f"has {what} {value}, and {count} of its siblings have {usual}" if value != usual else ""


def _should_have_links(gpu: Gpu) -> bool:
    return not gpu.fields.get("mig.mode.current") and gpu.fields.get("fabric.state") not in _FABRIC_STARTING


def _links(gpu: Gpu) -> list[float]:
    return [up for (name, _), up in gpu.series.items() if name == "nvlink_up"]


def _busy(alike: Sequence[Gpu], header: str) -> list[Gpu]:
    """Return the busy GPUs that have this value, if there are enough of them for a median."""
    busy = [gpu for gpu in alike if gpu.fields.get("utilization.gpu [%]", 0) >= _BUSY and header in gpu.fields]
    return busy if len(busy) >= FEWEST_FOR_A_MEDIAN and not is_desktop_card(busy[0]) else []


def _median(gpus: Sequence[Gpu], header: str) -> float:
    return median([gpu.fields[header] for gpu in gpus if header in gpu.fields] or [0])


def _power_limit(gpu: Gpu) -> float | None:
    return gpu.fields.get("enforced.power.limit [W]") or gpu.fields.get("power.limit [W]")


def _has_heavier_work(gpu: Gpu) -> bool:
    """On a shared node, the GPU with the densest arithmetic meets its power limit, and is rightly the slowest."""
    if held_back_by(gpu, "sw_thermal_slowdown") or held_back_by(gpu, "hw_slowdown"):
        return False
    limit = _power_limit(gpu)
    is_at_limit = limit and gpu.fields.get("power.draw [W]", 0) >= _AT_POWER_LIMIT * limit
    return bool(is_at_limit or held_back_by(gpu, "sw_power_cap"))
