"""Gets the driver and the GPUs running again by the least that works: a load, a reload, a reset or a reboot."""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.checks import causes, commands, gpus, safety
from exporter.checks.safety import Cause
from exporter.host.facts import known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Load, Reboot
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import escalation, initramfs, owned, reload, reset, rivals
from remediator.plan.nvidia.driver import OnDisk
from remediator.plan.nvidia.escalation import Way
from remediator.plan.nvidia.pause import ANSWER
from remediator.plan.runtimes import rancher

_LOAD = Load(commands.LOAD)


def choose(case: Case, disk: OnDisk) -> Way:
    if case.wants(checks.GPU_MISSING, checks.GPU_NEEDS_REBOOT, checks.NOUVEAU_BOUND) or disk.only_next_kernel:
        return "reboot"
    needs_reset = case.wants(checks.GPU_NEEDS_RESET)
    if case.wants(checks.DRIVER_NOT_LOADED) or (disk.fresh and not known(case.facts.loaded)):
        if case.fails(checks.NOUVEAU_BOUND) or (needs_reset and _reset_or_reboot(case) == "reboot"):
            return "reboot"
        return "driver_load"
    mismatch = case.wants(checks.DRIVER_VERSION_MISMATCH)
    if disk.fresh or (case.wants(*checks.WRONG_DRIVER) and not mismatch):
        return "reboot"
    if needs_reset and mismatch:  # nvidia-smi, which does the reset, does not work with the old module
        return "reboot"
    if needs_reset:
        return _reset_or_reboot(case)
    if mismatch:
        return escalation.unless_tried(case, "driver_reload")
    return ""


def steps(case: Case, way: Way, disk: OnDisk) -> list[Step]:
    if way in ("reboot", "gpu_reset") and not disk.steps:
        refuse_after_a_reboot(case)
    if way == "reboot":
        return escalation.with_its_costs(case, _reboot(case, disk))
    return [*_for_the_next_boot(case, disk), *_without_a_reboot(case, way, disk)]


def _for_the_next_boot(case: Case, disk: OnDisk) -> list[Step]:
    """Return the rebuild of a stale initramfs, without which the next boot would undo a reload."""
    if disk.fresh:
        return []
    if case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER):
        for objection in safety.against_next_boot(case.facts):
            if objection.cause in (Cause.DISABLED, Cause.FIRMWARE):
                raise RefusedError(f"After the next boot, {objection}")
    if not case.wants(checks.NEXT_BOOT_WITHOUT_DRIVER, checks.DRIVER_VERSION_MISMATCH):
        return []
    return part_of("driver_build", initramfs.steps(case))


def _without_a_reboot(case: Case, way: Way, disk: OnDisk) -> list[Step]:
    if way == "driver_load":
        return _load(case, disk)
    if way == "driver_reload":
        _refuse_unsafe("reload", safety.against_reload(case.facts), _removed_for_a_reload(disk))
        return reload.steps(case)
    if way == "gpu_reset":
        return reset.steps(case)
    return []


def refuse_after_a_reboot(case: Case) -> None:
    """Refuse a second reboot for a fault that the first did not clear."""
    for attempt in case.survey.attempts:
        again = sorted(case.wanted.intersection(attempt.checks))
        if "reboot" not in attempt.tried or not again:
            continue
        name = again[0]
        advice = " Power-cycle the node, then call the hardware's vendor." if name in checks.GPU_FAULTS else ""
        raise RefusedError(
            f"A reboot has already failed to fix {name}: {case.report[name].summary}.{advice} "
            "`nvidia-gpu-remediator ack` allows another attempt."
        )


def refuse_unsafe_reboot(case: Case, removed: frozenset[Cause] = frozenset(), *, nvidia: bool = True) -> None:
    """Refuse a reboot that is unsafe for any cause but those that the plan's earlier steps have `removed`."""
    objections = safety.against_reboot(case.facts, case.survey.runtime, case.options.kubernetes_version, nvidia=nvidia)
    _refuse_unsafe("reboot", objections, removed)
    rancher.note_unknown_release(case)


def _reset_or_reboot(case: Case) -> Way:
    if not reset.is_possible(case):
        return "reboot"
    return escalation.unless_tried(case, "gpu_reset")


def _load(case: Case, disk: OnDisk) -> list[Step]:
    if obstacle := causes.against_loading(case.facts, new_module=bool(disk.steps)):
        raise RefusedError(str(obstacle))
    if blacklisted := causes.blacklisted(case.facts):
        case.notes.append(str(blacklisted))
    load = Step("Load the driver", _LOAD, "driver_load")
    if case.wants(checks.GPU_NEEDS_RESET):  # loading the driver does not clear an Xid, and the reset needs the driver
        return [load, *reset.steps(case)]
    return part_of("driver_load", [load, ANSWER])


def _reboot(case: Case, disk: OnDisk) -> Iterator[Step]:
    _refuse_futile_reboot(case, disk)
    # The steps below rebuild a stale initramfs.
    refuse_unsafe_reboot(case, _removed_for_a_reboot(case, disk) | {Cause.INITRAMFS})
    against_a_rival = case.fails(checks.NOUVEAU_BOUND) and case.wants(checks.NOUVEAU_BOUND, checks.DRIVER_NOT_LOADED)
    if against_a_rival and not disk.fresh:  # a fresh driver's steps include the blacklist
        yield from part_of("nouveau", rivals.blacklist(case))
    else:
        yield from part_of("reboot", initramfs.steps(case))
    yield Step("Reboot", Reboot(commands.REBOOT), "reboot")
    if not known(case.facts.owners).driver:  # a headless node may load the driver only when asked
        yield from part_of("reboot", [Step("Load the driver, unless the boot did", _LOAD), ANSWER])
    yield from part_of("reboot", owned.after_a_boot(case))


def _refuse_futile_reboot(case: Case, disk: OnDisk) -> None:
    """Refuse a reboot that would bring back no missing GPU. A new driver may change that, and so gets its reboot."""
    if disk.fresh or not case.wants(checks.GPU_MISSING):
        return
    if cause := gpus.outlasting_a_reboot(case.facts, case.report[checks.GPU_MISSING].gpus):
        raise RefusedError(f"A reboot would change nothing, since {cause.reason}. {cause.advice}")


def _refuse_unsafe(what: str, objections: list[safety.Objection], removed: frozenset[Cause]) -> None:
    for objection in objections:
        if objection.cause not in removed:
            raise RefusedError(f"A {what} is needed, but {objection}")


def _removed_for_a_reload(disk: OnDisk) -> frozenset[Cause]:
    """Return the causes that the steps on disk remove. The executor asks again after those steps have run."""
    return safety.MODULE_FILE | {Cause.LIBRARIES} if disk.steps else frozenset()


def _removed_for_a_reboot(case: Case, disk: OnDisk) -> frozenset[Cause]:
    if disk.fresh:
        return safety.MODULE_FILE | {Cause.LIBRARIES, Cause.UNSUITABLE, Cause.FIRMWARE, Cause.OLD_MODULE_AT_BOOT}
    removed: set[Cause] = set()
    restores_the_driver = bool(disk.steps) and case.wants(*checks.DRIVER_FAULTS)
    if restores_the_driver:
        removed.add(Cause.LIBRARIES)
    same_kernel_again = maybe(case.facts.next_kernel) == maybe(case.facts.kernel)
    if disk.next_boot_mended or (restores_the_driver and same_kernel_again):
        removed |= safety.MODULE_FILE
    return frozenset(removed)
