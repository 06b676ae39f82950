"""Which GPUs the node has had, so that one which stops answering is reported as down instead of vanishing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from exporter.gpu.readings import UNNAMED, Gpu, Reading

_PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class _Known:
    uuid: str
    pci_bus_id: str
    info: Mapping[str, str]


class Inventory:
    def __init__(self, pci_devices: Path = _PCI_DEVICES) -> None:
        self._pci_devices = pci_devices
        self._known: dict[str, _Known] = {}

    def complete(self, reading: Reading) -> Reading:
        """The reading with every GPU in it exactly once, under the name that it had when it last answered."""
        gpus: dict[str, Gpu] = {}
        for gpu in reading.gpus:
            if gpu.info and gpu.uuid not in gpus:
                gpus[gpu.uuid] = gpu
                self._remember(gpu)
        for gpu in reading.gpus:
            if not gpu.info:
                named = self._name(gpu)
                gpus.setdefault(named.uuid or named.pci_bus_id, named)
        problem = "is no longer listed by the driver" if reading.answered else "cannot be read"
        for known in [known for known in self._known.values() if known.uuid not in gpus]:
            if self._passed_through(known.pci_bus_id):
                del self._known[known.uuid]
            else:
                gpus[known.uuid] = Gpu(known.uuid, known.pci_bus_id, problem, last_info=known.info)
        return replace(reading, gpus=_in_bus_order(list(gpus.values())))

    def _remember(self, gpu: Gpu) -> None:
        before = self._known.get(gpu.uuid)
        if not before or before.pci_bus_id != gpu.pci_bus_id or before.info != gpu.info:
            known = _Known(gpu.uuid, gpu.pci_bus_id, gpu.info)
            # Another GPU in the same slot is a replacement, not a loss.
            others = [old for old in self._known.values() if not known.pci_bus_id or old.pci_bus_id != known.pci_bus_id]
            self._known = {each.uuid: each for each in (*others, known)}

    def _name(self, gpu: Gpu) -> Gpu:
        for known in self._known.values():
            names = (known.uuid, UNNAMED + known.info["index"])
            if gpu.uuid in names or (gpu.pci_bus_id or None) == known.pci_bus_id:
                return replace(gpu, uuid=known.uuid, pci_bus_id=known.pci_bus_id, last_info=known.info)
        return gpu

    def _passed_through(self, address: str) -> bool:
        """A GPU that was handed to a virtual machine has left on purpose."""
        try:
            return (self._pci_devices / address.lower().removeprefix("0000") / "driver").readlink().name == "vfio-pci"
        except OSError:
            return False


def _in_bus_order(gpus: Sequence[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: (not gpu.pci_bus_id, gpu.pci_bus_id))
