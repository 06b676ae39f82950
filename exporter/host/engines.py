"""Reads the facts about Docker, Podman and CRI-O. Each is read on its own, so that one's bad file spares the others."""

from functools import partial

from exporter.host import crio, docker, oci_hooks, podman, services
from exporter.host.facts import Facts, attempt, known, maybe
from exporter.host.facts.engines import Engines
from exporter.host.root import Root
from exporter.host.system import program

_KUBELETS = ("kubelet", "k3s", "k0s", "rke2")
_KUBELETS_ELSEWHERE = ("/opt/bin/kubelet", "/opt/bin/k3s", "/opt/rke2/bin/rke2", "/var/snap/microk8s/current")


def read(root: Root, facts: Facts, *, ask: bool) -> Engines:
    """With `ask`, this process may run a command, and not only read files and use sockets."""
    installed, packages = known(facts.runtimes), maybe(facts.packages)
    versions = {package.name: package.version for package in packages.installed} if packages else {}
    found_docker = attempt(partial(docker.read, root, versions, ask=ask)) if "docker" in installed else None
    found_podman = attempt(partial(podman.read, root, versions)) if "podman" in installed else None
    found_crio = attempt(partial(crio.read, root, versions)) if "crio" in installed else None
    hooks = attempt(lambda: oci_hooks.read(root, known(found_podman), known(found_crio)))
    other = docker.other_daemon(root)
    return Engines(
        docker=found_docker,
        podman=found_podman,
        crio=found_crio,
        hooks=hooks,
        hook_program=program(root, oci_hooks.PROGRAM) if found_podman or found_crio else "",
        specs_beside_hook=attempt(lambda: oci_hooks.specs_beside(root, known(facts.cdi))) if maybe(hooks) else (),
        other_docker=other,
        docker_reads_instead=maybe(attempt(lambda: docker.config_read_instead(root, maybe(found_docker), other))) or "",
        kubelet=bool(found_docker or found_podman) and _has_kubelet(root),
    )


def _has_kubelet(root: Root) -> bool:
    """The data that a removed kubelet left behind does not count. One that runs in a container shows by its process."""
    if any(program(root, name) for name in _KUBELETS) or root.first(*_KUBELETS_ELSEWHERE):
        return True
    if services.unit_file(root, "kubelet.service"):
        return True
    return root.exists("/var/lib/kubelet") and bool(services.has_process(root, "kubelet"))
