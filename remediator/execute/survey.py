"""Reading what only a repair needs to know. It changes nothing, and runs commands only on a live host."""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial

from exporter.host import cdi_refresh, modules, services, system, vendors
from exporter.host.facts import Facts, RuntimeState, Unknown, attempt, maybe
from exporter.host.root import MIB, Root
from remediator.execute import files, holders, mig_state
from remediator.execute.journal import Run
from remediator.execute.machine import Machine
from remediator.plan import editable
from remediator.plan.actions import Pause
from remediator.plan.case import OWNED_SPEC, Attempt, RepairOptions, Survey
from remediator.plan.nvidia import pause
from remediator.plan.provision import labels
from remediator.plan.runtimes import table as runtimes

_PROGRAMS = ("dracut", "update-initramfs", "nvidia-smi")
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def take(machine: Machine, facts: Facts, runs: Sequence[Run], options: RepairOptions | None = None) -> Survey:
    root, containerd = machine.root, maybe(facts.containerd)
    binary = root.stat(system.program(root, "nvidia-container-runtime") or "/nonexistent")
    started = containerd.service.started if containerd else None
    probes = {probe.argv[0] for vendor in vendors.VENDORS for probe in vendor.probes}
    releases = {kernel.release for kernel in map(maybe, (facts.kernel, facts.next_kernel)) if kernel}
    indexes = {release: maybe(attempt(partial(_stack_modules, root, release))) for release in releases}
    runtime = RuntimeState()
    if containerd:
        runtime = runtime_state(machine, containerd.distribution, containerd.service.unit)
    return Survey(
        architecture=_architecture(root),
        files=_editable_files(root, facts),
        programs=frozenset(filter(machine.has, {*_PROGRAMS, *probes})),
        modules={release: found for release, found in indexes.items() if found is not None},
        has_nfd=maybe(attempt(lambda: root.exists(labels.DIRECTORY))) is True,
        runtime=runtime,
        runtime_was_there=bool(binary and started and binary.st_ctime < started),  # a package brings its own mtime
        key_enrolled=maybe(attempt(lambda: modules.own_key_is_enrolled(root))) is True,
        owned_spec=owned_spec(root),
        holders=holders.find(root, pause.stoppable(options), _sound_gpus(facts)),
        attempts=tuple(_attempts(runs, system.boot_id(root))),
        monitors=tuple(unit for unit in pause.MONITORS if maybe(attempt(partial(_has_unit, root, unit)))),
        mig=mig_state.survey(root, runs),
        engines=_engine_states(machine, facts),
        now=time.time(),
        boot_id=system.boot_id(root),
    )


def unit_state(machine: Machine, unit: str) -> dict[str, str]:
    if not machine.has_systemd:
        return {}
    argv = ["systemctl", "show", "--property=ActiveState,SubState,MainPID,InvocationID", unit]
    return system.assignments(machine.ask(argv).stdout)


def runtime_state(machine: Machine, distribution: str, unit: str) -> RuntimeState:
    state = unit_state(machine, unit)
    active, pid = state.get("ActiveState", ""), state.get("MainPID", "0")
    if distribution not in ("k3s", "rke2") or pid == "0":
        return RuntimeState(active)
    binary = next((word for word in services.command(machine.root, unit) if word.endswith(f"/{distribution}")), "")
    # /proc/PID/exe still leads to a binary that an upgrade has replaced.
    return RuntimeState(active, _release(machine, f"/proc/{pid}/exe"), _release(machine, binary or distribution))


def owned_spec(root: Root) -> str:
    refresh = maybe(attempt(lambda: cdi_refresh.read(root)))
    return refresh.output if refresh else OWNED_SPEC


def is_built(root: Root, release: str, module: str) -> bool:
    """Return whether modprobe would take a stack's module from DKMS, and not the kernel's own."""
    return (_stack_modules(root, release) or {}).get(module, "").startswith("updates/")


def _engine_states(machine: Machine, facts: Facts) -> dict[str, str]:
    units = [unit for name, unit in runtimes.UNITS.items() if name in (maybe(facts.runtimes) or ())]
    return {unit: unit_state(machine, unit).get("ActiveState", "") for unit in units}


def _has_unit(root: Root, unit: str) -> bool:
    return bool(services.read(root, unit).started or services.unit_file(root, unit))


def _sound_gpus(facts: Facts) -> list[str]:
    """Return the GPUs that the driver can be asked about. The question may hang for one that has a fault."""
    pci, log = maybe(facts.pci), maybe(facts.kernel_log)
    slots = {fault.slot for fault in log.unresolved} if log else set()
    unwell = {state.address for state in maybe(facts.gpu_states) or () if state.lost or state.recovery}
    return [gpu.address for gpu in (pci.gpus if pci else ()) if gpu.slot not in slots and gpu.address not in unwell]


def _stack_modules(root: Root, release: str) -> dict[str, str] | None:
    """Return the file of each stack's module, or None for a kernel that is not on disk."""
    index = root.first(f"/lib/modules/{release}/modules.dep", f"/usr/lib/modules/{release}/modules.dep")
    if not index:
        return None
    names = "|".join(["ib_umad", *(re.escape(stack.module) for stack in vendors.stacks())])
    listed = re.findall(rf"^([^:\n]*/({names})\.ko[.\w]*):", root.text(index, 64 * MIB), re.M)
    return {name: path for path, name in listed if root.exists(posixpath.join(posixpath.dirname(index), path))}


def _release(machine: Machine, binary: str) -> str:
    found = re.search(r"^(?!go )\S+ version (v[\w.+-]+)", machine.ask([binary, "--version"]).stdout, re.M)
    return found[1] if found else ""


def _architecture(root: Root) -> str:
    """Return the architecture. An older kernel does not publish it, but its release or the libraries tell."""
    if stated := root.text("/proc/sys/kernel/arch"):
        return stated
    release = root.text("/proc/sys/kernel/osrelease")
    if named := next((name for word, name in _ARCHITECTURES.items() if word in release), ""):
        return named
    arm = root.first("/usr/lib/aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1") or release.endswith("64k")
    return "aarch64" if arm and not root.exists("/lib64/ld-linux-x86-64.so.2") else "x86_64"


def _editable_files(root: Root, facts: Facts) -> dict[str, str | Unknown]:
    paths: list[str] = []
    for kind in editable.ALL:
        paths += kind.on_node(facts)
        for pattern in kind.patterns:
            paths += maybe(attempt(partial(root.glob, pattern))) or ()
    texts = {path: attempt(partial(files.read, root, path)) for path in paths}
    return {path: text for path, text in texts.items() if text is not None}


def _attempts(runs: Sequence[Run], boot_id: str) -> Iterator[Attempt]:
    fixed: set[str] = set()
    for run in reversed(runs):
        if run.state == "succeeded":
            fixed.update(run.checks)
        checks = tuple(name for name in run.checks if name not in fixed)
        if run.state == "failed" and not run.acknowledged and checks:
            tried = {record.step.repair for record in run.steps if record.state in ("done", "failed")} - {"reboot"}
            if run.has_rebooted:
                tried.add("reboot")
            at_the_pause = any(isinstance(each.step.action, Pause) and each.state == "failed" for each in run.steps)
            yield Attempt(
                checks,
                tuple(sorted(tried)),
                this_boot=run.boot_id == boot_id,
                escalates=run.escalates,
                held=run.held,
                held_by_any=run.held and not at_the_pause,
            )
