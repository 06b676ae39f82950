"""The container runtimes that can be given NVIDIA's GPUs. The rest of the planner asks only this module.

A node can have several at once, though only one of them runs its pods.
"""

from collections.abc import Callable, Iterable

from exporter.checks import catalogue as checks
from exporter.checks import crio as crio_checks
from exporter.checks.rows import kinds
from exporter.frozen import frozen
from exporter.host.crio import UNIT as CRIO_UNIT
from exporter.host.docker import UNIT as DOCKER_UNIT
from exporter.host.facts import Facts, maybe
from remediator.errors import RefusedError
from remediator.plan.case import Case, RepairOptions
from remediator.plan.model import Step, part_of
from remediator.plan.runtimes import containerd, crio, docker, engine, oci_hook, podman, rancher


@frozen
class Runtime:
    names: tuple[str, ...]  # as --runtime spells them
    checks: tuple[str, ...]
    repair: str  # the kind of repair that its steps count as, unless they name another
    configure: Callable[[Case], Iterable[Step]]  # for a node that has it
    prepare: Callable[[Case], Iterable[Step]]  # for a node that does not, but may later
    renders_its_config: bool = False  # at each start, when it also finds NVIDIA's runtime by itself
    runs_pods: bool = True
    unit: str = ""  # its service, where `down` is the check that fails while that is stopped
    down: str = ""


RUNTIMES = (
    Runtime(
        ("containerd",),
        checks.CONTAINERD_FAULTS,
        "containerd",
        containerd.configure,
        containerd.prepare,
        unit="containerd.service",
        down=checks.CONTAINERD_DOWN,
    ),
    Runtime(
        ("k3s", "rke2"),
        checks.CONTAINERD_FAULTS,
        "containerd",
        rancher.configure,
        rancher.before_first_start,
        renders_its_config=True,
    ),
    Runtime(
        ("crio",),
        (*checks.CRIO_FAULTS, checks.OCI_HOOK_BROKEN),
        checks.RESTART_CRIO.name,
        crio.configure,
        crio.prepare,
        unit=CRIO_UNIT,
        down=checks.CRIO_DOWN,
    ),
    Runtime(
        ("docker",),
        checks.DOCKER_FAULTS,
        checks.RELOAD_DOCKER.name,
        docker.configure,
        docker.prepare,
        runs_pods=False,
        unit=DOCKER_UNIT,
        down=checks.DOCKER_DOWN,
    ),
    Runtime(
        ("podman",),
        (checks.PODMAN_CDI_UNUSABLE, checks.OCI_HOOK_BROKEN),
        kinds.REGENERATE_CDI.name,
        podman.configure,
        podman.prepare,
        runs_pods=False,
    ),
)
NAMES = tuple(name for runtime in RUNTIMES for name in runtime.names)
CHECKS = tuple(dict.fromkeys(name for runtime in RUNTIMES for name in runtime.checks))
UNITS = {runtime.names[0]: runtime.unit for runtime in RUNTIMES if runtime.unit}


def steps(case: Case) -> list[Step]:
    present = _present(case.facts, case.options)
    has_pods = any(runtime.runs_pods for runtime in present)
    found = []
    for runtime in _chosen(case.options):
        if runtime not in present:
            if not (has_pods and runtime.runs_pods):
                found += part_of(runtime.repair, runtime.prepare(case))
        elif case.installing or case.wants(*runtime.checks):
            found += part_of(runtime.repair, runtime.configure(case))
    return found + part_of(checks.CORRECT_HOOK.name, oci_hook.configure(case))  # last, once its successor is there


def refuse_other_than_named(case: Case) -> None:
    named, present = case.options.runtime, _names_present(case.facts, case.options)
    for_pods = [name for name in present if _named(name).runs_pods]
    if for_pods and named not in ("auto", "none", *present):
        raise RefusedError(f"--runtime is {named}, but this node runs {for_pods[0]}.")


def not_for_install(facts: Facts, options: RepairOptions) -> set[str]:
    """Return the runtime checks that `install` leaves alone."""
    left = set(CHECKS).difference(*(runtime.checks for runtime in _chosen(options)))
    if options.stage == "first_boot":  # these services are waiting for us to finish, or for their turn
        for runtime in _present(facts, options):
            if runtime.renders_its_config:
                left.update(runtime.checks)
            elif runtime.down:
                left.add(runtime.down)
    return left


def unprovable(case: Case) -> set[str]:
    """Return the checks that keep failing until a runtime that was stopped on purpose starts again."""
    names: set[str] = set()
    for runtime in _present(case.facts, case.options):
        if runtime.renders_its_config and case.survey.runtime.state == "inactive":
            names.update(runtime.checks)
        elif runtime.down and engine.state(case, runtime.unit) == "inactive":
            names.add(runtime.down)
    return names


def is_without_kubernetes(facts: Facts, options: RepairOptions) -> bool:
    """Return whether the node runs containers with Docker or Podman, and shows no sign of Kubernetes."""
    engines = maybe(facts.engines)
    if engines is None or engines.kubelet:
        return False
    if options.runtime in NAMES:
        return not _named(options.runtime).runs_pods
    present = _present(facts, options)
    return bool(present or engines.other_docker) and not any(runtime.runs_pods for runtime in present)


def _chosen(options: RepairOptions) -> tuple[Runtime, ...]:
    if options.runtime == "auto":
        return RUNTIMES
    return tuple(runtime for runtime in RUNTIMES if options.runtime in runtime.names)


def _named(name: str) -> Runtime:
    return next(runtime for runtime in RUNTIMES if name in runtime.names)


def _present(facts: Facts, options: RepairOptions) -> list[Runtime]:
    return [_named(name) for name in _names_present(facts, options)]


def _names_present(facts: Facts, options: RepairOptions) -> list[str]:
    found, engines = maybe(facts.containerd), maybe(facts.engines)
    names: list[str] = [found.distribution] if found and found.distribution in NAMES else []  # not MicroK8s or k0s
    if engines is None:
        return names
    if maybe(engines.crio) and (crio_checks.in_use(facts) or (options.runtime == "crio" and not found)):
        names.append("crio")
    if maybe(engines.docker):
        names.append("docker")
    if maybe(engines.podman):
        names.append("podman")
    return names
