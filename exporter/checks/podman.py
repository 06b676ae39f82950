"""Podman gives a container its GPUs from a CDI spec, and drops a whole spec for one field that it does not know."""

import posixpath
import shlex

from exporter.checks import commands
from exporter.checks.verdict import Condition, Verdict, failed, passed, skipped, warned
from exporter.host import versions
from exporter.host.facts import CdiSpec, Facts, known, maybe
from exporter.host.facts.engines import Podman
from exporter.host.facts.toolkit import NEWER_FIELDS
from exporter.host.packages import toolkit_packages

GROUPS_FIELD = "additionalGids"
WITHOUT_GROUPS = "no-additional-gids-for-device-nodes"  # the generator's feature flag that leaves that field out
STATIC_SPEC = "/etc/cdi/nvidia.yaml"
FIX_FOR_OLD = (
    "Install Podman 4.3 or later, or give root's containers the hook: `nvidia-ctk runtime configure "
    "--config-mode=oci-hook --oci-hook-path=/etc/containers/oci/hooks.d/oci-nvidia-hook.json`."
)

_FIRST_TOOLKIT_WITH_GROUPS = (1, 19)
# Up to each release of Podman, not included: the newest cdiVersion that it reads. Its vendored CDI library decides.
_READS_BEFORE = (
    ((4, 1), ""),
    ((4, 3), "0.4.0"),
    ((4, 7), "0.5.0"),
    ((5, 1), "0.6.0"),
    ((5, 2), "0.7.0"),
    ((5, 5), "0.8.0"),
    ((5, 9), "1.0.0"),
)


def find(facts: Facts) -> Podman | None:
    return known(known(facts.engines).podman) if "podman" in known(facts.runtimes) else None


INSTALLED = Condition("Podman", lambda facts: "" if find(facts) else "Podman is not installed")


def cdi_unusable(facts: Facts) -> Verdict:
    podman = find(facts)
    assert podman is not None  # the row's conditions have seen to it
    if not known(facts.toolkit).ctk:
        return skipped("nvidia-ctk, which makes CDI specs, is not installed")
    specs = known(facts.cdi).specs
    if readable := readable_specs(facts):
        return passed(f"Podman can read {readable[0].path}")
    if any(spec.invalid for spec in specs):
        return skipped("the CDI spec cannot be parsed: see cdi_stale")
    has_hook = any(hook.program_exists and not hook.invalid for hook in known(known(facts.engines).hooks))
    if not podman.wants_gpu and (has_hook or known(podman.on_nvidia_runtime)):
        return passed("Podman needs no CDI spec: it runs NVIDIA's hook or runtime")
    if serves_the_gpus(facts):
        return failed(*_problem(podman, specs))
    if podman.used and specs:
        return warned(*_problem(podman, specs))
    return skipped("another runtime runs this node's GPU containers")


def serves_the_gpus(facts: Facts) -> bool:
    """RHEL installs Podman unasked, so beside another runtime it counts only if something asks it for a GPU."""
    podman = find(facts)
    alone = known(facts.runtimes) == ("podman",) and not known(facts.engines).other_docker
    return bool(podman and (alone or podman.wants_gpu))


def readable_specs(facts: Facts) -> list[CdiSpec]:
    """An outranked spec counts too, since Podman falls back on it when it drops the other."""
    podman = find(facts)
    if podman is None:
        return []
    specs = known(facts.cdi).specs
    return [spec for spec in specs if not spec.invalid and looks_in(podman, spec.path) and not too_new(podman, spec)]


def newest_version(podman: Podman) -> str | None:
    """Return the newest cdiVersion that it reads: "" if it reads none, and None if we know of no limit."""
    release = versions.numbers(podman.version)
    return next((version for before, version in _READS_BEFORE if release and release < before), None)


def cannot_read(podman: Podman, version: str) -> bool:
    newest = newest_version(podman)
    return newest is not None and versions.numbers(version) > versions.numbers(newest)


def too_new(podman: Podman, spec: CdiSpec) -> bool:
    needed = [spec.version or "0.3.0", *(NEWER_FIELDS[name] for name in spec.newer_fields)]
    return any(cannot_read(podman, version) for version in needed)


def looks_in(podman: Podman, path: str) -> bool:
    directories = {directory.removeprefix("/var") for directory in known(podman.spec_directories)}
    return posixpath.dirname(path).removeprefix("/var") in directories


def lacks_groups_field(podman: Podman) -> bool:
    return cannot_read(podman, NEWER_FIELDS[GROUPS_FIELD])


def needs_spec_without_groups(facts: Facts) -> bool:
    """Return whether the installed toolkit must be told to leave additionalGids out, for this node's Podman."""
    engines, packages = maybe(facts.engines), maybe(facts.packages)
    podman = maybe(engines.podman) if engines else None
    toolkit = toolkit_packages(packages) if packages else []
    if not podman or not toolkit or versions.numbers(toolkit[0].version) < _FIRST_TOOLKIT_WITH_GROUPS:
        return False
    return lacks_groups_field(podman) and serves_the_gpus(facts)


def _problem(podman: Podman, specs: tuple[CdiSpec, ...]) -> tuple[str, str]:
    """Return the summary and the fix."""
    newest = newest_version(podman)
    if newest == "":
        return f"Podman {podman.version} is too old to read CDI specs, and has no OCI hook of NVIDIA's", FIX_FOR_OLD
    generate = commands.generate_cdi(STATIC_SPEC)
    if not specs:
        return "there is no CDI spec, so Podman cannot resolve nvidia.com/gpu", shlex.join(generate)
    spec = next((spec for spec in specs if looks_in(podman, spec.path)), None)
    if spec is None:
        directory = posixpath.dirname(specs[0].path)
        return (
            f"Podman does not look for CDI specs in {directory}, so it cannot resolve nvidia.com/gpu",
            f"Add {directory} to cdi_spec_dirs in /etc/containers/containers.conf.",
        )
    fields = [name for name in spec.newer_fields if cannot_read(podman, NEWER_FIELDS[name])]
    has = " and ".join([f"cdiVersion {spec.version or 'unknown'}", *fields])
    summary = f"Podman {podman.version} cannot read {spec.path}: it has {has}, and Podman knows up to {newest}"
    if fields == [GROUPS_FIELD]:
        return summary, shlex.join([*commands.generate_cdi(spec.path), f"--feature-flag={WITHOUT_GROUPS}"])
    return summary, "Install a newer Podman."
