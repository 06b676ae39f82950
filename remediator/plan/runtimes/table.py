"""The container runtimes that can be given NVIDIA's runtime. The rest of the planner asks only this module."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from exporter.checks import catalogue as checks
from exporter.host.facts import Facts, maybe
from remediator.errors import RefusedError
from remediator.plan.case import Case, RepairOptions
from remediator.plan.model import Step, part_of
from remediator.plan.runtimes import containerd, rancher


@dataclass(frozen=True)
class Runtime:
    names: tuple[str, ...]  # as --runtime spells them
    checks: tuple[str, ...]
    repair: str  # the kind of repair that its steps count as
    configure: Callable[[Case], Iterable[Step]]  # for a node that runs it
    prepare: Callable[[Case], Iterable[Step]]  # for a node that does not, but may later
    renders_its_config: bool = False  # at each start, when it also finds NVIDIA's runtime by itself


RUNTIMES = (
    Runtime(("containerd",), checks.CONTAINERD_FAULTS, "containerd", containerd.configure, containerd.prepare),
    Runtime(
        ("k3s", "rke2"),
        checks.CONTAINERD_FAULTS,
        "containerd",
        rancher.configure,
        rancher.before_first_start,
        renders_its_config=True,
    ),
)
NAMES = tuple(name for runtime in RUNTIMES for name in runtime.names)
CHECKS = tuple(dict.fromkeys(name for runtime in RUNTIMES for name in runtime.checks))


def steps(case: Case) -> list[Step]:
    if runtime := _in_use(case.facts):
        return part_of(runtime.repair, runtime.configure(case))
    return [step for runtime in RUNTIMES for step in part_of(runtime.repair, runtime.prepare(case))]


def refuse_other_than_named(case: Case) -> None:
    found, named = _name_in_use(case.facts), case.options.runtime
    if found and named not in ("auto", "none", found):
        raise RefusedError(f"--runtime is {named}, but this node runs {found}.")


def not_for_install(facts: Facts, options: RepairOptions) -> set[str]:
    """Return the runtime checks that `install` leaves alone."""
    if options.runtime == "none":
        return set(CHECKS)
    runtime = _in_use(facts)
    if runtime and runtime.renders_its_config and options.stage == "first_boot":  # it is waiting for us to finish
        return set(runtime.checks)
    return set()


def unprovable(case: Case) -> set[str]:
    """Return the checks that keep failing until a runtime that was stopped on purpose starts again."""
    runtime = _in_use(case.facts)
    if runtime and runtime.renders_its_config and case.survey.runtime.state == "inactive":
        return set(runtime.checks)
    return set()


def _in_use(facts: Facts) -> Runtime | None:
    name = _name_in_use(facts)
    return next((runtime for runtime in RUNTIMES if name in runtime.names), None)


def _name_in_use(facts: Facts) -> str:
    found = maybe(facts.containerd)
    return found.distribution if found else ""
