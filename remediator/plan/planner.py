"""From failed checks to a plan, or to the reason why there is none. One refusal refuses the whole plan."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import Report, evaluate
from exporter.host import vendors as table
from exporter.host.facts import Facts, known, maybe
from exporter.host.root import UnreadableError
from remediator.errors import RefusedError
from remediator.plan import vendors
from remediator.plan.actions import Download, Manage
from remediator.plan.case import Case, RepairOptions, Survey
from remediator.plan.model import Plan, Step
from remediator.plan.provision import image, labels
from remediator.plan.runtimes import containerd

_DRIVER = ("driver_not_loaded", "driver_version_mismatch", "driver_files_missing")
_GPU_FAULTS = ("gpu_missing", "gpu_needs_reset", "gpu_needs_reboot")
# A repair cannot work while one of these fails. They are not repaired unasked, since their alert may be silenced.
_RESTS_ON = {
    "driver_not_loaded": ("driver_unsupported",),
    "cdi_stale": (*_DRIVER, "toolkit_missing"),
    "containerd_runtime_missing": ("toolkit_missing",),
    "containerd_restart_pending": ("containerd_runtime_missing",),
    "fabric_manager_missing": _DRIVER,
    "fabric_manager_mismatch": _DRIVER,
    "fabric_manager_down": (*_DRIVER, "fabric_manager_missing", "fabric_manager_mismatch"),
    "fabric_not_ready": ("fabric_manager_missing", "fabric_manager_mismatch"),
    "gpu_needs_reset": ("driver_version_mismatch", "driver_files_missing"),
}


def repair(
    facts: Facts,
    survey: Callable[[], Survey],
    wishes: RepairOptions,
    checks: Sequence[str] = (),
    *,
    unattended: bool = False,
) -> Plan:
    """`survey` is called only if something fails. No `checks` means all."""
    if strangers := [name for name in checks if name not in BY_NAME]:
        raise ValueError(f"there is no check named {strangers[0]!r}; the checks are {', '.join(BY_NAME)}")
    report = evaluate(facts)
    asked = [verdict for verdict in report.verdicts if not checks or verdict.name in checks]
    plan = Plan(
        findings=tuple(verdict for verdict in asked if verdict.status == "fail"),
        unknown=tuple(verdict for verdict in asked if verdict.status == "unknown"),
    )
    if not plan.findings:
        return plan
    case = Case(facts, report, survey(), wishes, frozenset(plan.checks) - {"packages_broken"})

    def steps() -> list[Step]:
        found = []
        for vendor in table.VENDORS:  # not only those on the bus: a GPU may have fallen off it
            own = vendors.share(case, vendor)
            if own.wanted and _concerns(vendor, own):
                _refuse_out_of_bounds(own, unattended=unattended)
                found += _repair(vendor, own, unattended=unattended)
        if not found and not case.notes:
            first = plan.findings[0]
            raise RefusedError(f"{first.name} is a person's job: {first.summary}. To mend it: {first.fix}")
        return found

    return _complete(plan, case, steps)


def install(facts: Facts, survey: Survey, wishes: RepairOptions) -> Plan:
    """From a bare system to a GPU node. A first boot is no reason to wait, and hardware faults are not its job."""
    if wishes.stage == "bake":
        return _bake(image.case(facts, survey, wishes))
    bus, first_boot = facts.pci, wishes.stage == "first_boot"
    facts = replace(vendors.only(facts, [table.named(wishes.vendor)]) if wishes.vendor else facts, just_booted=False)
    report = evaluate(replace(facts, packages_busy=False))
    left = {*_GPU_FAULTS, "gpu_needs_replacement", "packages_broken"}
    runtime = maybe(facts.containerd)
    if first_boot:
        left.add("next_boot_without_driver")
    # At a first boot, K3s and RKE2 are waiting for us, and find the runtime by themselves when they start.
    if wishes.runtime == "none" or (first_boot and runtime and runtime.distribution != "containerd"):
        left.update(containerd.CHECKS)
    plan = Plan(
        findings=tuple(verdict for verdict in report.failures if verdict.name not in left),
        unknown=tuple(v for v in report.verdicts if v.status == "unknown" and v.name not in left),
    )
    case = Case(facts, report, survey, wishes, frozenset(plan.checks), installing=True)

    def steps() -> list[Step]:
        served = vendors.present(known(bus), wishes.vendor)
        vendors.refuse_strange_flags(case, served)
        if runtime and wishes.runtime not in ("auto", "none", runtime.distribution):
            raise RefusedError(f"--runtime is {wishes.runtime}, but this node runs {runtime.distribution}.")
        known(facts.loaded)
        _refuse_out_of_bounds(case, unattended=False)
        found = [step for vendor in served for step in vendors.recipe(vendor).steps(vendors.share(case, vendor))]
        if found or first_boot or survey.has_nfd:  # a working node gets no file that nothing reads
            found += labels.steps(case, known(bus))
        if first_boot:
            found = image.at_first_boot(found)
        return [*found, *vendors.probes(case, served)] if found or first_boot else []

    made = _complete(plan, case, steps)
    # A first boot's upgrades come and go, and a vendor that was left out may still lack its driver.
    unproved = {*(left if first_boot else ()), *(("driver_not_loaded",) if facts.pci != bus else ())}
    return replace(made, proves=tuple(name for name in made.proves if name not in unproved))


def _bake(case: Case) -> Plan:
    vendor = table.named(case.options.vendor)

    def steps() -> list[Step]:
        vendors.refuse_strange_flags(case, [vendor])
        _refuse_out_of_bounds(case, unattended=False)
        image.refuse_without_kernel(case)
        found = [*vendors.recipe(vendor).bake(case), *(image.handler(case) if vendor.runtime_hook else ())]
        return [replace(step, repair="bake") for step in (*found, *image.gate(case))]

    return replace(_complete(Plan(), case, steps), proves=())


def _concerns(vendor: table.Vendor, own: Case) -> bool:
    return vendor.watched or (own.wants("driver_not_loaded") and bool(known(own.facts.pci).unwatched))


def _repair(vendor: table.Vendor, own: Case, *, unattended: bool) -> list[Step]:
    if vendor.watched:
        return vendors.recipe(vendor).steps(own)
    if unattended:  # the controller neither drains such a vendor's pods nor counts its GPUs afterwards
        raise RefusedError(
            f"{vendor.title}'s driver is repaired only from the command line: "
            "`nvidia-gpu-remediator apply driver_not_loaded`."
        )
    found = vendors.recipe(vendor).steps(own)
    can_probe = any(probe.argv[0] in own.survey.programs for probe in vendor.probes)
    return [*found, *(vendors.probes(own, [vendor]) if can_probe else ())]


def _complete(plan: Plan, case: Case, steps: Callable[[], list[Step]]) -> Plan:
    try:
        found = _refreshed_once(steps())
    except RefusedError as refusal:
        return replace(plan, refused=str(refusal))
    except UnreadableError as error:
        return replace(plan, refused=f"A repair needs a fact that cannot be had: {error}.")
    if found and "packages_broken" in plan.checks:
        case.notes.append(f"Left for a person: {case.report['packages_broken'].summary}.")
    return replace(plan, steps=tuple(found), notes=tuple(case.notes), proves=_proves(case, case.report))


def _refuse_out_of_bounds(case: Case, *, unattended: bool) -> None:
    system = maybe(case.facts.system)
    if system and system.immutable and case.wanted:
        raise RefusedError(f"This host is {system.immutable}, whose own tools must make every change.")
    if case.wants("gpu_needs_replacement"):
        return
    if case.wants(*_GPU_FAULTS) and case.fails("gpu_needs_replacement"):
        verdict = case.report["gpu_needs_replacement"]
        raise RefusedError(f"No reset or reboot is tried, since {verdict.summary}: {'; '.join(verdict.evidence)}.")
    for name in sorted(case.wanted):
        if unattended and BY_NAME[name].repairer == "command_line":
            raise RefusedError(f"{name} is repaired only from the command line: `nvidia-gpu-remediator apply {name}`.")
        for other in _RESTS_ON.get(name, ()):
            if case.fails(other) and not case.wants(other):
                summary = case.report[other].summary
                raise RefusedError(f"{name} cannot be repaired while {other} fails ({summary}). Repair both at once.")


def _refreshed_once(steps: Iterable[Step]) -> list[Step]:
    """Repairs are planned apart, and each asks for a fresh index. A repository added later is read when it is tried."""
    kept: list[Step] = []
    fresh = False
    for step in steps:
        refreshes = isinstance(step.action, Manage) and step.action.optional
        if not (refreshes and fresh):
            kept.append(step)
        renews_a_key = isinstance(step.action, Download) and step.action.optional
        fresh = (fresh or refreshes) and not renews_a_key
    return kept


def _proves(case: Case, report: Report) -> tuple[str, ...]:
    if case.wants("gpu_needs_replacement"):
        return ()
    names = case.wanted | {verdict.name for verdict in report.verdicts if verdict.status == "pass"}
    if case.wants("driver_not_loaded"):  # these are skipped until there is a driver
        names |= {name for name in (*_DRIVER, "driver_unsupported", "driver_not_expected") if not case.fails(name)}
    runtime = maybe(case.facts.containerd)
    if runtime and runtime.distribution != "containerd" and case.survey.runtime.state == "inactive":
        names -= set(containerd.CHECKS)  # only its next start renders the config
    return tuple(name for name in BY_NAME if name in names)
