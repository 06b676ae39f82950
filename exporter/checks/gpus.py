"""The GPUs themselves, from the bus, the kernel log and, where it may be asked, nvidia-smi.

One witness is enough to fail a check: a fatal Xid may be the very reason that nvidia-smi hangs. A pass needs every
witness that this process has.
"""

import shlex
from dataclasses import replace

from exporter.checks import causes, commands, owned_driver, safety
from exporter.checks.obstacles import Explanation
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import hardware
from exporter.host.facts import Facts, Fault, GpuState, LoadedModule, known, maybe

_FELL_OFF_THE_BUS = 79
_REMAP_FAILED = 64
_WORN_OUT = ("sram_threshold", "memory_unrepairable")  # signs of exporter/gpu/health.py
_Finding = tuple[str, str]  # a GPU's address ("" if none is named), and the evidence against it


def missing(facts: Facts) -> Verdict:
    pci, history = known(facts.pci), maybe(facts.history)
    present = {device.address for device in pci.compute + pci.others}
    gone = [address for address in (history.gpus if history else ()) if address not in present]
    # A GPU that moved to another address is not missing.
    gone = gone[: max(0, len(history.gpus) - len(pci.gpus))] if history else []
    findings = [(address, f"{address} was on the bus before the last repair, and is not now") for address in gone]
    loaded = known(facts.loaded) if pci.gpus else None
    idle = _explained_elsewhere(facts, loaded) if loaded else {gpu.address for gpu in pci.gpus}
    if loaded:
        findings += [finding for finding in _not_working(facts) if finding[0] not in idle]
    working = len({gpu.address for gpu in pci.gpus} - idle - dict(findings).keys())
    wanted = max(len(pci.gpus) + len(gone), facts.expected.gpus or 0)
    if len(pci.gpus) < (facts.expected.gpus or 0):
        findings.append(("", f"the bus shows {counted(len(pci.gpus), 'GPU')}; --expect.gpus is {facts.expected.gpus}"))
    summary = f"{working} of {counted(wanted, 'GPU')} {'works' if 1 in (working, wanted) else 'work'}"
    if findings:
        verdict = _missing_verdict(facts, summary, findings)
        # A GPU that never came up has no job to break, and the jobs on the others carry on.
        return verdict if _was_lost_at_work(facts) else replace(verdict, impact="deferrable")
    if not loaded:
        return skipped("no driver is loaded")
    if idle:
        return skipped(f"the loaded driver cannot have {counted(len(idle), 'GPU')}, and a reboot would not change that")
    known(facts.history)
    if known(facts.gpu_states) is None and not pci.bindings:
        return skipped("this root does not show which driver holds a GPU")
    log = maybe(facts.kernel_log)
    doubts = [_logged(facts, fault) for fault in (log.other if log else ()) if fault.kind == "rm_init_failed"]
    if doubts and facts.gpu_states is None:
        fix = "See whether nvidia-smi lists it, as doctor does on the node."
        return warned(
            "a GPU failed to initialise once, and the log does not tell whether it works now",
            fix,
            [line for _, line in doubts],
        )
    return passed(summary)


def outlasting_a_reboot(facts: Facts, addresses: tuple[str, ...]) -> Explanation | None:
    """Return why these GPUs are missing, if a reboot would bring none of them back."""
    found = [_why_missing(facts, address) for address in addresses]
    shortfall = (facts.expected.gpus or 0) - len(known(facts.pci).gpus)
    if shortfall > 0:
        found.append(_kept_for_guests(facts, shortfall))
    if all(explanation and explanation.lasting for explanation in found):
        return next(iter(found), None)
    return None


def _missing_verdict(facts: Facts, summary: str, findings: list[_Finding]) -> Verdict:
    addresses = tuple(sorted({address for address, _ in findings if address}))
    if lasting := outlasting_a_reboot(facts, addresses):
        return _failed(f"{summary}: {lasting.reason}", lasting.advice, findings)
    if explanations := list(filter(None, (_why_missing(facts, address) for address in addresses))):
        summary = f"{summary}: {explanations[0].reason}"
    fix = "Reboot once. If it is still missing, power-cycle the node, then call the hardware's vendor."
    return _failed(summary, safety.unless_reboot_is_unsafe(facts, fix), findings)


def _was_lost_at_work(facts: Facts) -> bool:
    fell_off = any(fault.code == _FELL_OFF_THE_BUS for fault in _unresolved(facts))
    return fell_off or any(state.lost for state in _states(facts))


def _why_missing(facts: Facts, address: str) -> Explanation | None:
    gpu = next((gpu for gpu in known(facts.pci).gpus if gpu.address == address), None)
    return causes.not_starting(facts, gpu) if gpu else None


def _kept_for_guests(facts: Facts, shortfall: int) -> Explanation | None:
    kept = causes.passed_through(facts)
    if len(kept) < shortfall:
        return None
    advice = f"Remove the setting that gives them to {kept[0].driver}, or correct --expect.gpus."
    return Explanation(f"{kept[0].driver} holds {counted(len(kept), 'GPU')}", advice, lasting=True)


def needs_reset(facts: Facts) -> Verdict:
    findings = [_logged(facts, fault) for fault in _unresolved(facts) if fault.action == "reset_gpu"]
    for state in _states(facts):
        if state.recovery == "reset":
            findings.append((state.address, f"{state.address}: the driver asks for a reset"))
        if state.remap_pending:
            findings.append((state.address, f"{state.address}: a memory row waits to be remapped"))
        if state.retirement_pending:
            findings.append((state.address, f"{state.address}: a memory page waits to be retired"))
        if state.uncorrected_errors:
            errors = counted(state.uncorrected_errors, "uncorrectable memory error")
            findings.append((state.address, f"{state.address}: {errors} since its last reset"))
    if not findings:
        return _nothing_found(facts, "no GPU needs a reset")
    addresses = sorted({address for address, _ in findings if address})
    reset = " && ".join(_reset_commands(facts, addresses))
    # The Xid stays in the kernel's log, and would go on failing this check.
    verdict = _failed(f"{_subject(findings)} a reset", f"{reset} && {commands.ACKNOWLEDGE}", findings)
    return replace(verdict, impact="deferrable") if _reset_can_wait(facts) else verdict


def asking_for_a_bus_reset(facts: Facts) -> list[str]:
    """Return the GPUs for which the driver asks for a reset of the PCIe bus, and not for the default one."""
    slots = {fault.slot for fault in _unresolved(facts) if fault.bus_reset}
    told = {state.address for state in _states(facts) if state.bus_reset}
    return [gpu.address for gpu in known(facts.pci).gpus if gpu.address in told or gpu.slot in slots]


def _reset_commands(facts: Facts, addresses: list[str]) -> list[str]:
    by_bus = asking_for_a_bus_reset(facts)
    found: list[tuple[str, ...]] = []
    if plain := [address for address in addresses if address not in by_bus]:
        found.append((*commands.RESET, "-i", ",".join(plain)))
    if by_bus:
        found.append((*commands.BUS_RESET, "-i", ",".join(by_bus)))
    return [shlex.join(owned_driver.with_its_smi(facts, command)) for command in found or [commands.RESET]]


def _reset_can_wait(facts: Facts) -> bool:
    """Return whether only bad memory, or the driver's "drain and reset", asks for it. Jobs survive both."""
    logged = all(fault.after_drain for fault in _unresolved(facts) if fault.action == "reset_gpu")
    return logged and all(state.after_drain for state in _states(facts) if state.recovery == "reset")


def needs_reboot(facts: Facts) -> Verdict:
    findings = [_logged(facts, fault) for fault in _unresolved(facts) if fault.action == "reboot"]
    findings += [
        (state.address, f"{state.address}: the driver asks for a reboot")
        for state in _states(facts)
        if state.recovery == "reboot"
    ]
    if not findings:
        return _nothing_found(facts, "no GPU needs a reboot")
    return _failed(
        f"{_subject(findings)} the node to reboot",
        safety.unless_reboot_is_unsafe(facts, shlex.join(commands.REBOOT)),
        findings,
    )


def needs_replacement(facts: Facts) -> Verdict:
    history = maybe(facts.history)
    findings = [
        (state.address, f"{state.address}{_serial(state.serial)}: a memory row could not be remapped")
        for state in _states(facts)
        if state.remap_failed
    ]
    worn_out = [
        (state.address, f"{state.address}{_serial(state.serial)}: {words}")
        for state in _states(facts)
        for sign, words in state.findings
        if words and sign in _WORN_OUT
    ]
    findings += worn_out
    findings += [
        (entry.address, f"{entry.address or 'this node'}{_serial(entry.serial)}: {entry.reason}")
        for entry in (history.quarantined if history else ())
    ]
    if findings:
        findings += [_logged(facts, fault) for fault in _unresolved(facts) if fault.code == _REMAP_FAILED]
        fix = "Keep the node out of service, run nvidia-bug-report.sh, and send the result to the hardware's vendor."
        summary = f"{_subject(findings)} to be replaced"
        if reason := why_worn_out(facts):
            summary += f": {reason}"
        verdict = _failed(summary, fix, findings)
        # These flags record errors of the past. The jobs that run now have not met one.
        return replace(verdict, impact="deferrable") if findings == worn_out else verdict
    known(facts.history)
    if known(facts.gpu_states) is None:
        return passed("no repair has given up on a GPU")
    return passed("no GPU has memory beyond repair, and no repair has given up on one")


def why_worn_out(facts: Facts) -> str:
    """Return what calls for a replacement apart from a failed remap, or ""."""
    reasons = (words for state in _states(facts) for sign, words in state.findings if words and sign in _WORN_OUT)
    return "; ".join(dict.fromkeys(reasons))


def _explained_elsewhere(facts: Facts, loaded: LoadedModule) -> set[str]:
    """The GPUs that nouveau_bound or driver_unsupported names. Calling them missing would cost a needless reboot."""
    return {
        gpu.address
        for gpu in known(facts.pci).gpus
        if gpu.driver in causes.RIVALS or hardware.unmet_need(gpu.device, loaded.version, loaded.flavour)
    }


def _not_working(facts: Facts) -> list[_Finding]:
    pci = known(facts.pci)
    gpus = pci.gpus
    unbound = [gpu.address for gpu in gpus if pci.bindings and not gpu.driver]
    findings = [(address, f"{address} is bound to no driver") for address in unbound]
    findings += [(gpu.address, f"{gpu.address} is bound to {gpu.driver}") for gpu in gpus if causes.is_taken(gpu)]
    findings += [_logged(facts, fault) for fault in _unresolved(facts) if fault.code == _FELL_OFF_THE_BUS]
    states, log = maybe(facts.gpu_states), maybe(facts.kernel_log)
    answering = {state.address for state in states or () if not state.lost}
    if states is not None:
        silent = [gpu.address for gpu in gpus if gpu.driver == "nvidia" and gpu.address not in answering]
        findings += [(address, f"{address} does not answer nvidia-smi") for address in silent]
    for fault in log.other if log else ():
        # The driver tries again at each open, and logs nothing when that works. So one old line proves nothing.
        if fault.kind == "rm_init_failed" and (fault.standing or states is not None):
            address, evidence = _logged(facts, fault)
            if address and address not in answering:
                findings.append((address, evidence))
    return findings


def _unresolved(facts: Facts) -> tuple[Fault, ...]:
    log = maybe(facts.kernel_log)
    return log.unresolved if log else ()


def _states(facts: Facts) -> tuple[GpuState, ...]:
    return maybe(facts.gpu_states) or ()


def address_of(facts: Facts, fault: Fault) -> str:
    """Return the full address of the GPU that a line of the kernel log names, or "" if it names none."""
    address = next((gpu.address for gpu in known(facts.pci).gpus if gpu.slot == fault.slot), "")
    return address or (fault.slot and f"{fault.slot}.0")


def _logged(facts: Facts, fault: Fault) -> _Finding:
    return address_of(facts, fault), f"kernel log: {fault.summary}"


def _nothing_found(facts: Facts, summary: str) -> Verdict:
    if known(facts.kernel_log) is None and facts.gpu_states is None:
        return skipped("this root has no kernel log, and the driver was not asked")
    known(facts.gpu_states)
    return passed(summary)


def _failed(summary: str, fix: str, findings: list[_Finding]) -> Verdict:
    return failed(summary, fix, [evidence for _, evidence in findings], [address for address, _ in findings if address])


def _subject(findings: list[_Finding]) -> str:
    addresses = sorted({address for address, _ in findings if address})
    if len(addresses) > 1:
        return f"{len(addresses)} GPUs need"
    return f"GPU {addresses[0]} needs" if addresses else "a GPU needs"


def _serial(serial: str) -> str:
    return f" (serial {serial})" if serial else ""
