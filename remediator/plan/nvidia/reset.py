"""The steps that reset the GPUs that need it, and no others unless NVLinks tie them together."""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import commands, owned_driver
from exporter.checks.gpus import asking_for_a_bus_reset
from exporter.host import kernel
from exporter.host.facts import known, maybe
from exporter.host.system import OPERATOR
from remediator.plan.actions import Argv, Await, Mark, Reset
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import mig, pause

_FIRST_HOPPER = 0x2300
_FABRIC_QUERY = ("nvidia-smi", "--query-gpu=fabric.state,fabric.status", "--format=csv")
# By PCI device id, the chips before Ampere that have NVLink: GP100, GV100, and TU102 with TU104.
_OLD_NVLINK_CHIPS = (range(0x15F0, 0x1600), range(0x1D80, 0x1E00), range(0x1E00, 0x1F00))
# Cards with those chips, but with no NVLink connector: the PCIe P100s and V100s, the T4G and the T4.
_WITHOUT_NVLINK = frozenset({0x15F7, 0x15F8, 0x1DB3, 0x1DB4, 0x1DB6, 0x1DF6, 0x1EB4, 0x1EB8})


def is_possible(case: Case) -> bool:
    """Return whether there is an nvidia-smi that can do the reset. If not, only a reboot is left."""
    owner = known(case.facts.owners).driver
    if owner != OPERATOR:
        return not owner or "nvidia-smi" in case.survey.programs
    if not owned_driver.in_driver_container(case.facts) or any(map(case.fails, checks.DRIVER_FAULTS)):
        return False
    # A whole NVSwitch board is reset only while Fabric Manager is stopped, and the container's cannot be.
    fabric = maybe(case.facts.fabric)
    return fabric is None or (bool(fabric.service.running) and _can_reset_alone(case))


def steps(case: Case) -> list[Step]:
    addresses = _named(case) if _can_reset_alone(case) else _every_gpu(case)
    paused = pause.around(case, [*_resets(case, addresses), *mig.steps(case, addresses)], spared(case))
    mark = Step("Record that the Xids up to now are dealt with", Mark(kernel.MARKS_PATH, addresses))
    return part_of("gpu_reset", [*paused, mark, *_containers_fabric(case)])


def spared(case: Case) -> tuple[str, ...]:
    """Return the GPUs whose jobs can carry on. There are none where Fabric Manager runs."""
    if maybe(case.facts.fabric) or not _can_reset_alone(case):
        return ()
    return tuple(address for address in _every_gpu(case) if address not in _named(case))


def _resets(case: Case, addresses: tuple[str, ...]) -> Iterator[Step]:
    by_bus = asking_for_a_bus_reset(case.facts)
    if not _can_reset_alone(case):
        which = "every GPU, since they may share NVLinks" if _named(case) else "every GPU"
        yield Step(f"Reset {which}", Reset(_argv(case, commands.BUS_RESET if by_bus else commands.RESET)))
        return
    if plain := [address for address in addresses if address not in by_bus]:
        yield Step(f"Reset GPU {', '.join(plain)}", Reset((*_argv(case, commands.RESET), "-i", ",".join(plain))))
    if by_bus:
        summary = f"Reset the PCIe bus of GPU {', '.join(by_bus)}, as the driver asks"
        yield Step(summary, Reset((*_argv(case, commands.BUS_RESET), "-i", ",".join(by_bus))))


def _containers_fabric(case: Case) -> list[Step]:
    if not maybe(case.facts.fabric) or not owned_driver.in_driver_container(case.facts):
        return []
    return [Step("Wait until every GPU's fabric is Completed and Success", Await(_argv(case, _FABRIC_QUERY), "fabric"))]


def _argv(case: Case, command: Argv) -> Argv:
    return owned_driver.with_its_smi(case.facts, command)


def _can_reset_alone(case: Case) -> bool:
    """Return whether the GPUs that need it can be reset without the others.

    Before Ampere, NVLink peers reset together. So do those on Ampere's NVSwitch boards, once Fabric Manager is stopped.
    The one in a driver container keeps running.
    """
    gpus, named = known(case.facts.pci).gpus, _named(case)
    if not named:
        return False
    if len(gpus) == 1:
        return True
    devices = [gpu.device for gpu in gpus if gpu.address in named]
    if maybe(case.facts.fabric) and not owned_driver.in_driver_container(case.facts):
        return all(device >= _FIRST_HOPPER for device in devices)
    return not any(map(_has_old_nvlinks, devices))


def _has_old_nvlinks(device: int) -> bool:
    return device not in _WITHOUT_NVLINK and any(device in chip for chip in _OLD_NVLINK_CHIPS)


def _named(case: Case) -> tuple[str, ...]:
    return case.report[checks.GPU_NEEDS_RESET].gpus


def _every_gpu(case: Case) -> tuple[str, ...]:
    return tuple(gpu.address for gpu in known(case.facts.pci).gpus)
