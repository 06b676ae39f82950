"""Listing and creating the MIG instances of one GPU with `nvidia-smi mig`, which prints only tables."""

import re
from collections import Counter

from remediator.execute.job import Job
from remediator.execute.mig_state import Instance, Layout
from remediator.plan.actions import Argv

_NONE_FOUND = 6  # nvidia-smi's exit status
_SECONDS = 20
_ROW = re.compile(r"^\|\s+\d.*", re.M)
# |   0  MIG 3g.20gb          9        1          4:4     |
_GPU_INSTANCE = re.compile(r"\|\s+\d+\s+MIG \S+\s+(?P<profile>\d+)\s+(?P<id>\d+)\s+(?P<start>\d+):\d+\s*\|\s*")
# |   0      1       MIG 3g.20gb          2         0          0:3     |  Older drivers print no placement.
_COMPUTE_INSTANCE = re.compile(
    r"\|\s+\d+\s+(?P<parent>\d+)\s+MIG \S+\s+(?P<profile>\d+)\*?\s+\d+(\s+(?P<start>\d+):\d+)?\s*\|\s*"
)


def instances(job: Job, address: str) -> dict[int, Instance] | None:
    """Return the instances of a GPU in MIG mode by their ids, or None if they cannot all be read."""
    parents = _table(job, address, "-lgi", _GPU_INSTANCE)
    children = _table(job, address, "-lci", _COMPUTE_INSTANCE) if parents else []
    if parents is None or children is None:
        return None
    children.sort(key=lambda row: int(row["start"] or 0))
    found = {}
    for row in sorted(parents, key=lambda row: int(row["start"])):
        compute = tuple(int(child["profile"]) for child in children if child["parent"] == row["id"])
        found[int(row["id"])] = Instance(int(row["profile"]), int(row["start"]), compute)
    return found


def layout(job: Job, address: str) -> Layout | None:
    found = instances(job, address)
    return None if found is None else tuple(found.values())


def is_same(found: Layout | None, wanted: Layout) -> bool:
    """Compare two layouts. The driver chooses where in its GPU instance a compute instance lies."""

    def shape(layout: Layout) -> list[tuple[int, int, list[int]]]:
        return [(each.profile, each.start, sorted(each.compute)) for each in layout]

    return found is not None and shape(found) == shape(wanted)


def enable(smi: Argv, address: str) -> Argv:
    return (*smi, "-i", address, "-mig", "1")


def create(job: Job, address: str, wanted: Layout) -> None:
    """Add what is missing of the layout. A GPU with any other instance is someone else's work, and is left alone."""
    found = instances(job, address)
    if found is None:
        return
    places = [(each.profile, each.start) for each in wanted]
    taken = {(each.profile, each.start) for each in found.values()}
    if not taken.issubset(places):
        return
    if missing := [each for each in wanted if (each.profile, each.start) not in taken]:
        job.command(_create_gpu_instances(job.nvidia_smi, address, tuple(missing)))
    compute = {each.start: each.compute for each in wanted}
    for number, instance in (instances(job, address) or {}).items():
        lacking = Counter(compute.get(instance.start, ())) - Counter(instance.compute)
        if lacking:
            profiles = ",".join(map(str, lacking.elements()))
            job.command((*job.nvidia_smi, "mig", "-i", address, "-gi", str(number), "-cci", profiles))


def by_hand(smi: Argv, address: str, wanted: Layout) -> str:
    """Tell a person how to create the layout."""
    advice = f"Run `{' '.join(enable(smi, address))}`"
    if wanted:
        advice += f" and `{' '.join(_create_gpu_instances(smi, address, wanted))}`"
    if any(each.compute for each in wanted):
        profiles = "; ".join(",".join(map(str, each.compute)) or "none" for each in wanted)
        advice += f", then give these their compute instances with `-gi ID -cci` (profiles: {profiles})"
    return f"{advice}."


def _create_gpu_instances(smi: Argv, address: str, wanted: Layout) -> Argv:
    return (*smi, "mig", "-i", address, "-cgi", ",".join(f"{each.profile}:{each.start}" for each in wanted))


def _table(job: Job, address: str, flag: str, pattern: re.Pattern[str]) -> list[re.Match[str]] | None:
    outcome = job.machine.ask((*job.nvidia_smi, "mig", "-i", address, flag), _SECONDS)
    if outcome.code == _NONE_FOUND:
        return []
    lines = _ROW.findall(outcome.stdout)
    rows = [row for row in map(pattern.fullmatch, lines) if row]
    if outcome.code or len(rows) != len(lines):
        return None
    return rows
