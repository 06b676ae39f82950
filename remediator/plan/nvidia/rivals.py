"""Plans how the kernel's own drivers for NVIDIA GPUs are kept from taking them at the next boot."""

from collections.abc import Iterator

from exporter.checks import causes, commands, obstacles
from exporter.host import paths
from exporter.host.facts import maybe
from remediator.plan.actions import Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import modules


def blacklist(case: Case) -> Iterator[Step]:
    """Yield the steps. A kernel with both nouveau and nova gives the GPU to whichever is not blacklisted."""
    pci = maybe(case.facts.pci)
    names = {causes.RIVALS[gpu.driver] for gpu in (pci.gpus if pci else ()) if gpu.driver in causes.RIVALS}
    if maybe(obstacles.boot(case.facts).has_nova):
        names.add("nova_core")
    others = sorted(names - {"nouveau"})
    lines = (maybe(case.survey.files.get(paths.RIVALS_BLACKLIST)) or "").splitlines()
    if missing := [line for line in commands.blacklist_lines(others) if line not in lines]:
        yield Step(
            f"Blacklist {' and '.join(others)}", Write(paths.RIVALS_BLACKLIST, "\n".join([*lines, *missing, ""]))
        )
    yield from modules.blacklist_nouveau(case)
