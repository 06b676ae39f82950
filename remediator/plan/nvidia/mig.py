"""Planning for MIG instances, which a reset, a reload and a reboot all destroy."""

from exporter.checks import catalogue as checks
from exporter.checks import owned_driver
from exporter.checks.verdict import counted
from exporter.host.facts import Unknown, known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import RestoreMig
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import pause


def steps(case: Case, gpus: tuple[str, ...] = ()) -> list[Step]:
    """Return the step that brings back the instances of these GPUs, or of all. A node without MIG needs none."""
    mig, states = case.survey.mig, maybe(case.facts.gpu_states) or ()
    if not (mig.instances or mig.inherited or any(state.mig_enabled for state in states)):
        return []
    owner = known(case.facts.owners).driver
    in_container = owned_driver.in_driver_container(case.facts)
    # A reset leaves the driver container running. A reboot, which names no GPU here, does not.
    can_restore = bool(gpus) if in_container else "nvidia-smi" in case.survey.programs
    if owner and not can_restore:
        case.notes.append(f"This destroys the MIG instances. Creating them again is left to {owner}.")
        return []
    # A GPU that has failed cannot be asked, and must not block its own repair.
    may_lose = case.options.discard_mig or case.wants(*checks.GPU_FAULTS)
    if mig.instances:
        _warn_or_refuse(case, may_lose=may_lose)
    gpus = gpus or tuple(gpu.address for gpu in known(case.facts.pci).gpus)
    action = RestoreMig(
        owned_driver.with_its_smi(case.facts, ("nvidia-smi", "mig", "-lgi")), gpus, pause.units(case), may_lose
    )
    return [Step("Bring back the MIG instances as they were before the repair", action)]


def _warn_or_refuse(case: Case, *, may_lose: bool) -> None:
    """Say what becomes of instances that nvidia-smi cannot list."""
    silent = isinstance(case.facts.gpu_states, Unknown) or case.fails(checks.DRIVER_VERSION_MISMATCH)
    if not silent and not case.fails(checks.GPU_MISSING):
        return
    if case.survey.mig.apply_config:
        case.notes.append("MIG instances that nvidia-smi cannot list come back from nvidia-mig-manager's config.")
    elif may_lose:
        case.notes.append("MIG instances that nvidia-smi cannot list will be lost. Create them again afterwards.")
    else:
        raise RefusedError(
            f"The repair would destroy {counted(case.survey.mig.instances, 'MIG instance')}, which nvidia-smi cannot "
            "list now, so they could not be brought back. Pass --discard-mig to nvidia-gpu-remediator, and create "
            "them again afterwards."
        )
