"""Judges the host's memory, processors, disks, kernel, fans and power supplies."""

from exporter.checks.health.findings import Finding, conclude, health, logged, verdict_of
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host.facts import Facts, known
from exporter.host.facts.health import MemoryController, Mount, Nvme, Sensor

_MACHINE_CHECK, _OOPS, _SOFT_LOCKUP = 16, 128, 16384  # the kernel's taint bits, which last until a reboot
_REPLACE_DIMM = "Drain the node, and replace the DIMM. The BMC's event log (`ipmitool sel elist`) names its slot."


def memory_errors(facts: Facts) -> Verdict:
    lines, controllers = logged(facts, "memory_error"), known(health(facts).memory)
    if not lines and not controllers:
        return _quiet(facts, "the kernel has logged no uncorrected memory error")
    quotes = tuple(line.quote for line in lines)

    def judge(controller: MemoryController) -> Finding | None:
        count = known(controller.uncorrected)
        if not count:
            return None
        where = f"DIMM {' and '.join(controller.failed_dimms)} on " if controller.failed_dimms else ""
        text = f"{where}memory controller {controller.name} has had {counted(count, 'uncorrected memory error')}"
        return Finding((*controller.failed_dimms, controller.name), text, _REPLACE_DIMM, evidence=quotes)

    uncounted = lines and not any(isinstance(each.uncorrected, int) and each.uncorrected for each in controllers)
    from_log = Finding((), "the host's memory has had an uncorrected error", _REPLACE_DIMM, evidence=quotes)
    return conclude(facts, controllers, judge, "no uncorrected error since the boot", from_log if uncounted else None)


def machine_check(facts: Facts) -> Verdict:
    lines = logged(facts, "machine_check")
    quotes = [line.quote for line in lines]
    fix = "Drain the node. The BMC's event log (`ipmitool sel elist`) or rasdaemon names the CPU or DIMM to replace."
    if any(not line.at_boot for line in lines) or _is_tainted(facts, _MACHINE_CHECK):
        return failed("a CPU has raised a machine check for an uncorrected hardware error", fix, quotes)
    if any(line.recent.day for line in lines):
        return warned("the boot found an uncorrected machine check, which may have ended the one before", fix, quotes)
    return _quiet(facts, "no uncorrected machine check since the boot")


def nvme_dead(facts: Facts) -> Verdict:
    disks = known(health(facts).nvme)
    given_up = {line.device: line.quote for line in logged(facts, "nvme_dead")}
    gone = [Nvme(name, "gone") for name in given_up if all(disk.name != name for disk in disks)]
    if not disks and not gone:
        return skipped("this node has no NVMe drive")

    def judge(disk: Nvme) -> Finding | None:
        state = known(disk.state)
        if state != "dead" and (state == "live" or disk.name not in given_up):
            return None
        details = ", ".join(filter(None, (disk.address, disk.serial and f"serial {disk.serial}")))
        text = f"NVMe drive {disk.name}{f' ({details})' if details else ''} is dead: the kernel has given up on it"
        fix = "Drain the node, and power it off and on. Replace the drive if it stays away or fails again."
        quotes = (given_up[disk.name],) if disk.name in given_up else ()
        return Finding((disk.name, disk.address), text, fix, evidence=quotes)

    return conclude(facts, [*disks, *gone], judge, f"none of {counted(len(disks), 'drive')} is dead")


def filesystem_read_only(facts: Facts) -> Verdict:
    mounts = known(health(facts).mounts)
    if mounts is None:
        return skipped("this root does not show the host's mounts")
    return verdict_of(facts, [_stopped(facts, mount, mounts) for mount in mounts], "no file system has stopped writing")


def _stopped(facts: Facts, mount: Mount, mounts: tuple[Mount, ...]) -> Finding | None:
    """XFS, and ext4 in newer kernels, stop without showing it in the table of mounts."""
    lines = logged(facts, "ext4_stopped" if mount.kind.startswith("ext") else f"{mount.kind}_stopped")
    quotes = tuple(line.quote for line in lines if line.device == mount.device)
    if not mount.device and sum(not other.device and other.kind == mount.kind for other in mounts) == 1:
        named = {other.device for other in mounts}  # this root does not tell which dm-N a mapper's name stands for
        quotes = tuple(line.quote for line in lines if line.device.startswith("dm-") and line.device not in named)
    if not mount.stopped and not quotes:
        return None
    what = "has been shut down, and is not even read-only," if mount.kind == "xfs" and quotes else "went read-only"
    text = f"the {mount.kind} file system at {mount.place} ({mount.source}) {what} after an error"
    fix = "Drain the node. Check the disk, then unmount the file system and repair it, or reboot into its check."
    return Finding((mount.source, mount.place, mount.device), text, fix, evidence=quotes)


def kernel_lockup(facts: Facts) -> Verdict:
    lines = logged(facts, "lockup")
    quotes = [line.quote for line in lines]
    fix = "Read the stack trace in the kernel's log, which names the driver. If it recurs, drain and reboot the node."
    if any(line.recent.hour and not line.at_boot for line in lines):
        return failed(f"a CPU has locked up in the kernel within the past hour: {quotes[0]}", fix)
    undated = not lines and health(facts).booted_today and _is_tainted(facts, _SOFT_LOCKUP)
    today = undated or any(line.recent.day and not line.at_boot for line in lines)
    if today and not known(facts.system).virtual:  # a guest sees one whenever its host pauses it
        return warned("the kernel has had a CPU lockup within the past day", fix, quotes)
    if known(health(facts).log) is None:
        return skipped("this root has no kernel log")
    return passed("no CPU has locked up lately")


def kernel_oops(facts: Facts) -> Verdict:
    quotes = [line.quote for line in logged(facts, "oops")]
    if quotes or _is_tainted(facts, _OOPS):
        summary = "the kernel has had an oops since the boot, and may have left locks or memory in a bad state"
        return failed(
            summary, "Save the kernel's log, which names the driver. Then drain the node and reboot it.", quotes
        )
    return _quiet(facts, "no oops since the boot")


def _is_tainted(facts: Facts, bit: int) -> bool:
    return bool((known(health(facts).taint) or 0) & bit)


def _quiet(facts: Facts, summary: str) -> Verdict:
    """A pass needs a witness: the kernel's log, or else its taint bits."""
    if isinstance(health(facts).taint, int) or known(health(facts).log) is not None:
        return passed(summary)
    return skipped("this root has no kernel log")


def fan_failed(facts: Facts) -> Verdict:
    return _sensors(facts, "fan", "fan", "Replace the fan. Until then, watch the GPUs' temperatures.")


def power_supply_failed(facts: Facts) -> Verdict:
    return _sensors(facts, "power_supply", "power supply", "Check the supply's cord and its feed, then replace it.")


def _sensors(facts: Facts, kind: str, noun: str, fix: str) -> Verdict:
    def finding(sensor: Sensor) -> Finding:
        text = f"{noun} sensor {sensor.name} reports {'a failure' if sensor.state == 'failed' else 'a warning'}"
        return Finding((sensor.name,), f"{text}: {sensor.reading}", fix, warning=sensor.state == "warning")

    sensors = [sensor for sensor in known(health(facts).sensors) or () if sensor.kind == kind]
    if not sensors:
        return skipped(f"the BMC has no {noun} sensor")
    found = [finding(sensor) for sensor in sensors if sensor.state != "ok"]
    return verdict_of(facts, found, f"none of {counted(len(sensors), 'sensor')} reports a fault")
