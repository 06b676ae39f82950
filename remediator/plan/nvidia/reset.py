"""The steps that reset the GPUs that need it."""

from exporter.checks import catalogue as checks
from exporter.host import kernel
from exporter.host.facts import known, maybe
from remediator.plan.actions import Mark, Reset
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import pause

_FIRST_AMPERE, _FIRST_HOPPER = 0x2080, 0x2300


def steps(case: Case) -> list[Step]:
    addresses, everything = _to_reset(case)
    reset = Reset(("nvidia-smi", "--gpu-reset", *(() if everything else ("-i", ",".join(addresses)))))
    which = "every GPU, since they share NVLinks" if everything else f"GPU {', '.join(addresses)}"
    mark = Step("Record that the Xids up to now are dealt with", Mark(kernel.MARKS_PATH, addresses))
    return part_of("gpu_reset", [*pause.around(case, [Step(f"Reset {which}", reset)]), mark])


def _to_reset(case: Case) -> tuple[tuple[str, ...], bool]:
    """Before Ampere, NVLink peers reset together; on Ampere's NVSwitch boards too, once Fabric Manager is stopped."""
    gpus, named = known(case.facts.pci).gpus, case.report[checks.GPU_NEEDS_RESET].gpus
    limit = _FIRST_HOPPER if maybe(case.facts.fabric) else _FIRST_AMPERE
    linked = len(gpus) > 1 and any(gpu.device < limit for gpu in gpus if gpu.address in named)
    return (tuple(gpu.address for gpu in gpus), True) if linked or not named else (named, False)
