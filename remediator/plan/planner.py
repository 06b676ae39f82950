"""Turns failed checks into a plan, or into the reason why there is none. One refusal refuses the whole plan."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from exporter.checks import catalogue
from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import evaluate
from exporter.checks.rows import toolkit as toolkit_rows
from exporter.checks.verdict import Verdict
from exporter.host import vendors as vendor_table
from exporter.host.facts import Facts, known, maybe
from exporter.host.root import UnreadableError
from remediator.errors import RefusedError
from remediator.plan import editable, vendors
from remediator.plan.actions import Download, Manage, RestartPod
from remediator.plan.case import Case, RepairOptions, Survey
from remediator.plan.model import Plan, Step, exceeds
from remediator.plan.nvidia import boot, repeats
from remediator.plan.provision import image, labels
from remediator.plan.runtimes import table as runtimes

_WITHOUT_REPAIR = frozenset(check.name for check in catalogue.CHECKS if not check.repairs)


def repair(
    facts: Facts,
    survey: Callable[[], Survey],
    wishes: RepairOptions,
    checks: Sequence[str] = (),
    *,
    unattended: bool = False,
) -> Plan:
    """Plan the repair of those `checks` that fail, or of all if none is named. `survey` is called only if one fails.

    A check that a person names is also repaired if it only warns. An unattended caller names checks too, but for the
    alerts that they raised: to it, a failure that has become a warning is over.
    """
    if strangers := [name for name in checks if name not in BY_NAME]:
        raise ValueError(f"there is no check named {strangers[0]!r}; the checks are {', '.join(BY_NAME)}")
    report = evaluate(facts)
    asked = [verdict for verdict in report.verdicts if not checks or verdict.name in checks]
    plan = _findings(asked, with_warnings=bool(checks) and not unattended)
    if not plan.findings:
        return plan
    case = Case(facts, report, survey(), wishes, frozenset(plan.checks) - _WITHOUT_REPAIR, unattended=unattended)
    case = boot.leave_to_a_person(case)

    def steps() -> list[Step]:
        found = []
        for vendor in vendor_table.VENDORS:  # not only those on the bus: a GPU may have fallen off it
            own = vendors.share(case, vendor)
            if own.wanted and _concerns(vendor, own):
                _refuse_out_of_bounds(own, unattended=unattended)
                found += _repair(vendor, own, unattended=unattended)
        if not found and not case.notes:
            first = plan.findings[0]
            raise RefusedError(f"{first.name} is a person's job: {first.summary}. To fix it: {first.fix}")
        _refuse_to_end_jobs_for_a_warning(plan.findings, found)
        return found

    return _complete(plan, case, steps)


def install(facts: Facts, survey: Survey, wishes: RepairOptions) -> Plan:
    """Plan the way from a bare system to a GPU node. A recent boot is no reason to wait here."""
    options = wishes
    if options.stage == "bake":
        return _bake(image.case(facts, survey, options))
    bus, first_boot = facts.pci, options.stage == "first_boot"
    if options.vendor:
        facts = vendors.only(facts, [vendor_table.named(options.vendor)])
    facts = replace(facts, just_booted=False)
    report = evaluate(replace(facts, packages_busy=False))
    left_out = _not_for_install(facts, options)
    plan = _findings([verdict for verdict in report.verdicts if verdict.name not in left_out])
    case = Case(facts, report, survey, options, frozenset(plan.checks), installing=True)
    case = boot.leave_to_a_person(case)

    def steps() -> list[Step]:
        served = vendors.present(known(bus), options.vendor)
        vendors.refuse_strange_flags(case, served)
        runtimes.refuse_other_than_named(case)
        known(facts.loaded)
        _refuse_out_of_bounds(case, unattended=False)
        found = [step for vendor in served for step in vendors.recipe(vendor).steps(vendors.share(case, vendor))]
        # A working node, or one without containers, gets no file that nothing reads.
        if (found and not options.driver_only) or first_boot or survey.has_nfd:
            found += labels.steps(case, known(bus))
        if first_boot:
            found = image.at_first_boot(found)
        if found or first_boot:
            found += vendors.probes(case, served)
        return found

    made = _complete(plan, case, steps)
    unproved = set()
    if first_boot:  # its upgrades come and go
        unproved |= left_out
    if facts.pci != bus:  # a vendor that was left out may still lack its driver
        unproved.add(catalogue.DRIVER_NOT_LOADED)
    return replace(made, proves=tuple(name for name in made.proves if name not in unproved))


def _findings(asked: Sequence[Verdict], *, with_warnings: bool = False) -> Plan:
    return Plan(
        findings=tuple(verdict for verdict in asked if verdict.status == "fail" or (with_warnings and verdict.warning)),
        unknown=tuple(verdict for verdict in asked if verdict.status == "unknown"),
    )


def _refuse_to_end_jobs_for_a_warning(findings: Sequence[Verdict], steps: Sequence[Step]) -> None:
    """A warning is a doubt, or a fault that harms no job yet. Neither is worth a drain or a reboot."""
    if all(verdict.warning for verdict in findings) and any(exceeds(s.disruption, "runtime_restart") for s in steps):
        first = findings[0]
        raise RefusedError(f"{first.name} only warns ({first.summary}), and its repair would end jobs. {first.fix}")


def _not_for_install(facts: Facts, options: RepairOptions) -> set[str]:
    """Return the checks that `install` leaves alone. Hardware faults are not its job."""
    names = {*catalogue.GPU_FAULTS, catalogue.GPU_NEEDS_REPLACEMENT, *catalogue.POD_FAULTS, *_WITHOUT_REPAIR}
    if options.stage == "first_boot":
        names.add(catalogue.NEXT_BOOT_WITHOUT_DRIVER)
    if options.driver_only:
        names.update(check.name for check in toolkit_rows.ROWS)
    return names | runtimes.not_for_install(facts, options)


def _bake(case: Case) -> Plan:
    vendor = vendor_table.named(case.options.vendor)

    def steps() -> list[Step]:
        vendors.refuse_strange_flags(case, [vendor])
        _refuse_out_of_bounds(case, unattended=False)
        image.refuse_without_kernel(case)
        found = vendors.recipe(vendor).bake(case)
        if vendor.runtime_hook:
            found += image.handler(case)
        found += image.gate(case)
        return [replace(step, repair="bake") for step in found]

    return replace(_complete(Plan(), case, steps), proves=())


def _concerns(vendor: vendor_table.Vendor, own: Case) -> bool:
    if vendor.watched:
        return True
    return own.wants(catalogue.DRIVER_NOT_LOADED) and bool(known(own.facts.pci).unwatched)


def _repair(vendor: vendor_table.Vendor, own: Case, *, unattended: bool) -> list[Step]:
    if vendor.watched:
        if not own.wants(catalogue.GPU_NEEDS_REPLACEMENT) and (quarantine := repeats.steps(own)):
            return quarantine
        return vendors.recipe(vendor).steps(own)
    if unattended:  # the controller neither drains such a vendor's pods nor counts its GPUs afterwards
        raise RefusedError(
            f"{vendor.title}'s driver is repaired only from the command line: "
            "`nvidia-gpu-remediator apply driver_not_loaded`."
        )
    found = vendors.recipe(vendor).steps(own)
    if any(probe.argv[0] in own.survey.programs for probe in vendor.probes):
        found += vendors.probes(own, [vendor])
    return found


def _complete(plan: Plan, case: Case, steps: Callable[[], list[Step]]) -> Plan:
    try:
        found = editable.checked(case, _refreshed_once(steps()))
    except RefusedError as refusal:
        return replace(plan, refused=str(refusal))
    except UnreadableError as error:
        return replace(plan, refused=f"A repair needs a fact that cannot be read: {error}.")
    if found:
        left = [verdict for verdict in plan.findings if verdict.name in _WITHOUT_REPAIR]
        case.notes.extend(f"Left for a person: {verdict.summary}." for verdict in left)
    return replace(plan, steps=tuple(found), notes=tuple(case.notes), proves=_proves(case, found))


def _refuse_out_of_bounds(case: Case, *, unattended: bool) -> None:
    system = maybe(case.facts.system)
    if system and system.immutable and case.wanted:
        raise RefusedError(f"This host is {system.immutable}, whose own tools must make every change.")
    if case.wants(catalogue.GPU_NEEDS_REPLACEMENT):
        return
    if case.wants(*catalogue.GPU_FAULTS) and case.fails(catalogue.GPU_NEEDS_REPLACEMENT):
        verdict = case.report[catalogue.GPU_NEEDS_REPLACEMENT]
        raise RefusedError(f"No reset or reboot is tried, since {verdict.summary}: {'; '.join(verdict.evidence)}.")
    for name in sorted(case.wanted):
        if unattended and BY_NAME[name].repairer == "command_line":
            raise RefusedError(f"{name} is repaired only from the command line: `nvidia-gpu-remediator apply {name}`.")
        for other in BY_NAME[name].depends_on:
            # The other check is not repaired unasked, since someone may have silenced its alert.
            if case.fails(other) and not case.wants(other):
                summary = case.report[other].summary
                raise RefusedError(f"{name} cannot be repaired while {other} fails ({summary}). Repair both at once.")


def _refreshed_once(steps: Iterable[Step]) -> list[Step]:
    """Drop repeated refreshes of the package index, which arise because each repair is planned on its own.

    A repository that is added later is read when it is tried, so only a renewed key calls for a second refresh.
    """
    kept: list[Step] = []
    fresh = False
    for step in steps:
        action = step.action
        if isinstance(action, Manage) and action.optional:
            if fresh:
                continue
            fresh = True
        elif isinstance(action, Download) and action.optional:
            fresh = False
        kept.append(step)
    return kept


def _proves(case: Case, steps: Sequence[Step]) -> tuple[str, ...]:
    """Return the checks that must not fail afterwards: those that are repaired, and those that pass now."""
    if case.wants(catalogue.GPU_NEEDS_REPLACEMENT) or any(step.repair == "quarantine" for step in steps):
        return ()
    names = case.wanted | {verdict.name for verdict in case.report.verdicts if verdict.status == "pass"}
    if case.wants(catalogue.DRIVER_NOT_LOADED):  # these are skipped until there is a driver
        names |= {name for name in (*catalogue.DRIVER_FAULTS, *catalogue.WRONG_DRIVER) if not case.fails(name)}
    if not case.wants(catalogue.MIG_WITHOUT_INSTANCES):  # the run reads instances back itself, and may announce a loss
        names -= {catalogue.MIG_WITHOUT_INSTANCES}
    names -= {*runtimes.unprovable(case), *catalogue.POD_FAULTS}
    names -= catalogue.HARDWARE_CHECKS  # a port that is slow to come up, or a hot GPU, says nothing about the repair
    names |= {name for step in steps if isinstance(step.action, RestartPod) for name in step.action.checks}
    return tuple(name for name in BY_NAME if name in names)
