"""What repairs leave for the checks to read: the inventory, quarantines, and marks on the kernel log."""

from collections.abc import Iterable
from dataclasses import replace

from exporter.host import history, kernel, system
from exporter.host.facts import Facts, History, Quarantine, attempt, maybe
from exporter.host.gather import Settings, log_source
from exporter.host.root import Root
from remediator.execute import files
from remediator.plan.nvidia import repeats


def take_inventory(root: Root, facts: Facts) -> None:
    """Record the GPUs on the bus, so that seven of seven after a reboot is not taken for healthy."""
    pci, before = maybe(facts.pci), _history(root)
    if pci and len(pci.gpus) >= len(before.gpus):
        _save(root, replace(before, gpus=tuple(gpu.address for gpu in pci.gpus)))


def forget_inventory(root: Root) -> None:
    """Drop the recorded GPUs, or a card that is taken out on purpose months later would call for a reboot."""
    if (before := _history(root)).gpus:
        _save(root, replace(before, gpus=()))


def quarantine(root: Root, facts: Facts, reason: str, addresses: Iterable[str]) -> None:
    """Record that these GPUs must be replaced, or the whole node if none is named."""
    before = _history(root)
    entries = {entry.address: entry for entry in before.quarantined}
    for address in tuple(addresses) or ("",):
        serial = repeats.identify(facts, address, system.boot_id(root)).serial
        entries.setdefault(address, Quarantine(address, reason, serial))
    _save(root, replace(before, quarantined=tuple(entries.values())))


def release(root: Root) -> History:
    """Lift every quarantine and drop the inventory. Return what was recorded."""
    before = _history(root)
    files.remove(root, history.PATH)
    return before


def log_position(root: Root, settings: Settings) -> int:
    """Return how far the kernel log has got."""
    source = log_source(root, settings)
    return kernel.read_once(source).position if source.path or source.syslog else 0


def mark(root: Root, slots: Iterable[str], position: int, path: str = kernel.MARKS_PATH) -> None:
    """Record that the Xids of these GPUs are dealt with, up to this position in the kernel log."""
    boot_id = system.boot_id(root)
    try:
        marks = {old.pci: old for old in kernel.parse_marks(root.text(path)) if old.boot_id == boot_id}
    except ValueError:  # absent or damaged
        marks = {}
    marks |= {slot: kernel.Mark(boot_id, slot, position) for slot in slots}
    files.write(root, path, kernel.serialise_marks(marks.values()))


def _history(root: Root) -> History:
    return maybe(attempt(lambda: history.read(root))) or History()


def _save(root: Root, new: History) -> None:
    files.write(root, history.PATH, history.serialise(new))
