"""Plans what a boot should have restored under a loaded driver. None of it disturbs a running job."""

from collections.abc import Iterator
from dataclasses import replace

from exporter.checks import boot
from exporter.checks import catalogue as checks
from exporter.host.facts import known
from exporter.host.root import UnreadableError
from remediator.errors import RefusedError
from remediator.plan.actions import Execute, Write
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of


def steps(case: Case) -> list[Step]:
    found = [step for name in checks.BOOT_FAULTS if case.wants(name) for step in _steps_for(case, name)]
    return part_of(checks.FINISH_BOOT.name, found)


def leave_to_a_person(case: Case) -> Case:
    """Return the case without the faults of this kind that we cannot repair, so that they hold up no other repair."""
    left = [name for name in checks.BOOT_FAULTS if case.wants(name) and _is_refused(case, name)]
    others = case.wanted.difference(left)
    if not others and not case.installing:
        return case  # then the refusal is the answer
    case.notes.extend(f"Left for a person: {case.report[name].summary}." for name in left)
    return replace(case, wanted=others)


def _is_refused(case: Case, name: str) -> bool:
    try:
        _steps_for(case, name)
    except (RefusedError, UnreadableError):
        return True
    return False


def _steps_for(case: Case, name: str) -> list[Step]:
    planners = {
        checks.DEVICE_NODES_MISSING: _device_nodes,
        checks.MODULE_NOT_LOADED: _modules,
        checks.MIG_WITHOUT_INSTANCES: _mig_instances,
        checks.VGPU_UNLICENSED: _licence_daemon,
    }
    _refuse_a_second_try(case, name)
    return list(planners[name](case))


def _device_nodes(case: Case) -> Iterator[Step]:
    state = known(known(case.facts.boot).devices)
    if state is None or not state.helper or boot.against_uvm(case.facts):
        raise _left_to_a_person(case, checks.DEVICE_NODES_MISSING)
    minors = range(len(known(case.facts.pci).gpus))
    commands = [
        (state.helper, *(f"--create-nvidia-device-file={minor}" for minor in (*minors, 255))),  # 255 is nvidiactl
        (state.helper, *boot.CREATE_UVM_NODES[1:]),
    ]
    yield Step("Create the GPUs' device nodes", Execute(commands[0]))
    yield Step("Load nvidia-uvm and create its device nodes", Execute(commands[1]))
    if checks.DEVICE_NODES_RULE not in case.survey.files:
        lines = [f'ACTION=="add", DEVPATH=="/bus/pci/drivers/nvidia", RUN+="{" ".join(argv)}"\n' for argv in commands]
        yield Step("Add a udev rule that does so at each boot", Write(checks.DEVICE_NODES_RULE, "".join(lines)))


def _modules(case: Case) -> Iterator[Step]:
    for module in boot.configured_but_absent(case.facts):
        if obstacle := boot.against_autoload(case.facts, module):
            raise RefusedError(f"{module.module} cannot be loaded. {obstacle}")
        yield Step(f"Load {module.module}", Execute(("modprobe", module.module)))


def _mig_instances(case: Case) -> Iterator[Step]:
    """A layout covers every GPU. So it is applied only where no GPU can be running anything."""
    every_gpu = {gpu.address for gpu in known(case.facts.pci).gpus}
    all_empty = set(case.report[checks.MIG_WITHOUT_INSTANCES].gpus) == every_gpu
    if not (all_empty and case.survey.mig.apply_config) or known(case.facts.owners).driver:
        raise _left_to_a_person(case, checks.MIG_WITHOUT_INSTANCES)
    argv = (*case.survey.mig.apply_config, "--skip-reset")
    yield Step("Create the MIG instances of nvidia-mig-manager's layout", Execute(argv, 300))


def _licence_daemon(case: Case) -> Iterator[Step]:
    daemon = known(known(case.facts.boot).licence_daemon)
    can_start = daemon and daemon.running is False and daemon.installed and daemon.has_unit
    if not can_start or known(case.facts.owners).driver:
        raise _left_to_a_person(case, checks.VGPU_UNLICENSED)
    yield Step("Start nvidia-gridd, now and at each boot", Execute(boot.START_LICENCE_DAEMON))


def _refuse_a_second_try(case: Case, name: str) -> None:
    for attempt in case.survey.attempts:
        if attempt.this_boot and name in attempt.checks and checks.FINISH_BOOT.name in attempt.tried:
            raise RefusedError(
                f"A repair has already failed to fix {name}: {case.report[name].summary}. "
                "`nvidia-gpu-remediator history` says how, and `nvidia-gpu-remediator ack` allows another attempt."
            )


def _left_to_a_person(case: Case, name: str) -> RefusedError:
    verdict = case.report[name]
    return RefusedError(f"{name} is a person's job here: {verdict.summary}. {verdict.fix}")
