"""Getting the driver and the GPUs running again: load, reload, reset or reboot, whichever is the least that works."""

from collections.abc import Iterator

from exporter.checks import commands
from exporter.host import history
from exporter.host.facts import Facts, known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Load, Quarantine, Reboot
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import escalation, modules, reload, reset
from remediator.plan.nvidia.driver import REPLACING, OnDisk
from remediator.plan.nvidia.escalation import Way
from remediator.plan.nvidia.pause import ANSWER
from remediator.plan.runtimes import rancher

_GPU_FAULTS = ("gpu_missing", "gpu_needs_reset", "gpu_needs_reboot")


def choose(case: Case, disk: OnDisk) -> Way:
    facts = case.facts
    if case.wants("gpu_missing", "gpu_needs_reboot", "nouveau_bound") or disk.only_next_kernel:
        return "reboot"
    if case.wants("driver_not_loaded") or (disk.fresh and not known(facts.loaded)):
        return "reboot" if case.fails("nouveau_bound") else "driver_load"
    if disk.fresh or (case.wants(*REPLACING) and not case.wants("driver_version_mismatch")):
        return "reboot"
    if case.wants("gpu_needs_reset"):
        cannot = "nvidia-smi" not in case.survey.programs and known(facts.owners).driver
        if cannot or case.wants("driver_version_mismatch"):
            return "reboot"
        return escalation.unless_tried(case, "gpu_reset")
    return escalation.unless_tried(case, "driver_reload") if case.wants("driver_version_mismatch") else ""


def steps(case: Case, way: Way, disk: OnDisk) -> list[Step]:
    if way in ("reboot", "gpu_reset") and not disk.steps:
        refuse_after_a_reboot(case)
    if way in ("reboot", "driver_reload") and not disk.fresh and not known(case.facts.owners).driver:
        coming = known(case.facts.next_kernel if way == "reboot" else case.facts.kernel)
        if reason := modules.unsuitable(case.facts, coming):
            raise RefusedError(
                f"A {'reboot' if way == 'reboot' else 'reload'} would leave a GPU without a driver: {reason}. "
                "`nvidia-gpu-remediator apply driver_unsupported` installs one that fits."
            )
    if way == "reboot":
        return list(_reboot(case, disk))
    load = Step("Load the driver", Load(("modprobe", "--all", "nvidia", "nvidia-uvm")))
    if way == "driver_load":
        return part_of(way, [load, ANSWER])
    if way == "driver_reload":
        return reload.steps(case)
    if way == "gpu_reset":
        return reset.steps(case)
    return []


def quarantine(case: Case) -> list[Step]:
    verdict = case.report["gpu_needs_replacement"]
    recorded = {entry.address for entry in known(case.facts.history).quarantined}
    new = tuple(address for address in verdict.gpus if address not in recorded)
    if not new:
        raise RefusedError(
            f"This node is quarantined: {'; '.join(verdict.evidence)}. {verdict.fix} "
            "Afterwards, release it with `nvidia-gpu-remediator ack`."
        )
    action = Quarantine(history.PATH, new, "a memory row could not be remapped")
    case.notes.append(verdict.fix)
    return [Step(f"Quarantine GPU {', '.join(new)}, with its serial number", action, "quarantine")]


def reboot_objection(facts: Facts) -> str:
    """Why the node would come up without a fitting driver; "" if it would not. Asked again just before the reboot."""
    if known(facts.owners).driver:
        return ""
    following, libraries = known(facts.next_kernel), known(facts.libraries)
    if reason := modules.misfit(facts, following) or modules.rejection(facts, following):
        return reason
    if reason := modules.unsuitable(facts, following):
        return reason
    if following.module and not following.module.indexed:
        return f"modprobe would not find the module of kernel {following.release}"
    return f"{' and '.join(libraries.missing)} would be missing" if libraries.missing else ""


def unbootable(facts: Facts) -> str:
    """A kernel's package gets its initramfs while it is configured, so an unfinished one may not boot at all."""
    following, packages = maybe(facts.next_kernel), maybe(facts.packages)
    for package in packages.broken if packages else ():
        if following and package.name.replace("-unsigned", "") == f"linux-image-{following.release}":
            return f"{package.name}, which boots next, is {package.state}. Run `dpkg --configure -a`, or remove it."
    return ""


def refuse_after_a_reboot(case: Case) -> None:
    for attempt in case.survey.attempts:
        if "reboot" in attempt.tried and (again := sorted(case.wanted.intersection(attempt.checks))):
            advice = " Power-cycle the node, then call the hardware's vendor." if again[0] in _GPU_FAULTS else ""
            raise RefusedError(
                f"A reboot has already failed to mend {again[0]}: {case.report[again[0]].summary}.{advice} "
                "`nvidia-gpu-remediator ack` allows another attempt."
            )


def _reboot(case: Case, disk: OnDisk) -> Iterator[Step]:
    facts = case.facts
    if reason := unbootable(facts):
        raise RefusedError(f"A reboot is needed, but the node might not come back: {reason}")
    if not disk.next_boot_mended and not (disk.steps and modules.kernels(case)[1:] == []):
        mends_libraries = bool(disk.steps) and case.report["next_boot_without_driver"].status == "pass"
        if not mends_libraries and (reason := reboot_objection(facts)):
            hint = commands.SIGN_MODULE if "Secure Boot" in reason else "Repair the driver first, or in the same run."
            raise RefusedError(f"A reboot is needed, but the node would come up without a driver: {reason}. {hint}")
    rancher.refuse_start(case)
    if case.fails("nouveau_bound") and case.wants("nouveau_bound", "driver_not_loaded") and not disk.fresh:
        yield from part_of("nouveau", modules.blacklist_nouveau(case))
    yield Step("Reboot", Reboot(("systemctl", "reboot")), "reboot")
    if not known(facts.owners).driver:  # a headless node may load it only when asked
        load = Load(("modprobe", "--all", "nvidia", "nvidia-uvm"))
        yield from part_of("reboot", [Step("Load the driver, unless the boot did", load), ANSWER])
