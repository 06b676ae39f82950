"""Judges the CDI spec: whether it matches the node, who reads it, and whether it is there when something needs it."""

import shlex
from collections.abc import Iterator

from exporter.checks import commands, podman, toolkit
from exporter.checks.podman import STATIC_SPEC
from exporter.checks.verdict import Verdict, failed, passed, skipped, warned
from exporter.host import versions
from exporter.host.facts import Cdi, CdiSpec, Facts, Unknown, known, maybe
from exporter.host.facts.toolkit import is_volatile

_DOCKER_READS_BY_DEFAULT = (28, 2)


def stale(facts: Facts) -> Verdict:
    cdi = known(facts.cdi)
    effective = [spec for spec in cdi.specs if spec.effective]
    if not effective:
        return _absent(facts, cdi)
    problems = {spec.path: found for spec in effective if (found := list(_problems(facts, spec)))}
    if not problems and not cdi.conflicts:
        return _lost_at_reboot(facts, cdi) or passed(f"{effective[0].path} matches this node")
    evidence = [line for found in problems.values() for line in found]
    if cdi.conflicts:
        summary = f"{' and '.join(cdi.conflicts)} define the same devices, so neither is used"
        fix = f"Remove all but one of {', '.join(cdi.conflicts)}."
    else:
        spec = next(spec for spec in effective if spec.path in problems)
        summary = f"{spec.path} {'cannot be parsed' if spec.invalid else 'no longer matches this node'}"
        if not spec.invalid:
            summary += f": {problems[spec.path][0]}"
        fix = _regenerate(cdi, spec)
    evidence += [f"{spec.path} is outranked, and has no effect" for spec in cdi.specs if not spec.effective]
    if not _is_read(facts):
        return warned(f"{summary}; no container runtime on this node reads it", fix, evidence)
    return failed(summary, fix, evidence)


def _absent(facts: Facts, cdi: Cdi) -> Verdict:
    user = _needed_by(facts, cdi)
    if not user:
        return skipped("there is no CDI spec")
    summary = f"there is no CDI spec, which {user} needs to give a container a GPU"
    if cdi.refresh_service:
        fix = "systemctl restart nvidia-cdi-refresh.service"
        return failed(f"{summary}; nvidia-cdi-refresh has failed, or ran before the driver was ready", fix)
    if cdi.refresh:
        summary += f"; nvidia-cdi-refresh {cdi.refresh.idle_because}"
    return failed(summary, shlex.join(commands.generate_cdi(STATIC_SPEC)))


def _lost_at_reboot(facts: Facts, cdi: Cdi) -> Verdict | None:
    """Without nvidia-cdi-refresh, something that we do not know wrote the spec, and may do so at each boot."""
    if not cdi.refresh or cdi.refresh_service or not all(is_volatile(spec.path) for spec in cdi.specs):
        return None
    user = _needed_by(facts, cdi)
    if not user and toolkit.is_installed(facts) and podman.serves_the_gpus(facts):
        user = "Podman"
    if not user:
        return None
    cause = f"nvidia-cdi-refresh {cdi.refresh.idle_because}"
    summary = f"{user} needs {cdi.specs[0].path}, which is lost at the next reboot: {cause}"
    return warned(summary, shlex.join(commands.generate_cdi(STATIC_SPEC)))


def _needed_by(facts: Facts, cdi: Cdi) -> str:
    """Return what on this node has no other way to a GPU than a spec of kind nvidia.com/gpu, or "".

    Podman is left out, since a check of its own fails when it has no spec.
    """
    tools, runtimes = maybe(facts.toolkit), maybe(facts.runtimes)
    if not tools or not tools.ctk or not runtimes:
        return ""
    if asking := maybe(cdi.asked_for_by):
        return asking
    config = maybe(tools.config)
    # A device plugin that writes a spec of its own kind also names its devices in full.
    if config and config.mode == "cdi" and config.usual_specs and not cdi.others and toolkit.runs_for_containers(facts):
        return 'the nvidia runtime, with mode = "cdi",'
    return ""


def _is_read(facts: Facts) -> bool:
    """Return whether a runtime may read the spec. Under jit-cdi the nvidia runtime builds its own in memory."""
    runtimes = maybe(facts.runtimes)
    if runtimes == ():  # MicroK8s and k0s have no program on the PATH
        return _containerd_reads(facts)
    if runtimes is None or toolkit.mode(facts) != "jit-cdi" or {"podman", "crio"} & set(runtimes):
        return True
    return bool(maybe(known(facts.cdi).asked_for_by)) or _containerd_reads(facts) or _docker_reads(facts)


def _containerd_reads(facts: Facts) -> bool:
    if facts.containerd is None:
        return False
    containerd = maybe(facts.containerd)
    config = maybe(containerd.config) if containerd else None
    return config is None or config.cdi_enabled or not config.handler


def _docker_reads(facts: Facts) -> bool:
    engines = maybe(facts.engines)
    if engines is None or isinstance(engines.docker, Unknown):
        return True
    docker = engines.docker
    if docker is None:
        return False
    if daemon := maybe(docker.daemon):
        return daemon.cdi
    config = maybe(docker.config)
    if config and config.cdi is not None:
        return config.cdi
    return versions.numbers(docker.version) >= _DOCKER_READS_BY_DEFAULT


def _problems(facts: Facts, spec: CdiSpec) -> Iterator[str]:
    if spec.invalid:
        yield spec.invalid
    libraries, loaded = maybe(facts.libraries), maybe(facts.loaded)
    driver = (libraries.version if libraries else "") or (loaded.version if loaded else "")
    yield from (f"it is for driver {old}, not {driver}" for old in spec.driver_versions if driver and old != driver)
    yield from (f"{path} is not there" for path in spec.missing_paths)
    if spec.lacks_uvm:
        yield "it lacks /dev/nvidia-uvm, which CUDA needs: it was generated before nvidia-uvm was loaded"
    for theirs, ours in spec.wrong_numbers:
        yield f"it makes {theirs.path} device {theirs.major}:{theirs.minor}; the kernel says {ours.major}:{ours.minor}"
    states = maybe(facts.gpu_states)
    if states and all(state.uuid for state in states) and len(states) == len(known(facts.pci).gpus):
        uuids = {state.uuid for state in states}
        yield from (f"{name} is not in this node" for name in spec.devices if name[:4] == "GPU-" and name not in uuids)


def _regenerate(cdi: Cdi, spec: CdiSpec) -> str:
    if spec.missing_paths == ("/run/nvidia-persistenced/socket",):
        return "systemctl start nvidia-persistenced"
    if cdi.refresh_service and spec.path.endswith("/run/cdi/nvidia.yaml"):
        return "systemctl restart nvidia-cdi-refresh.service"
    return shlex.join(commands.generate_cdi(spec.path))
