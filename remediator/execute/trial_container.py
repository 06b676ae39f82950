"""Starts a real container the way this node's workloads start, and says whether it was given the GPUs."""

import os
import posixpath
import re

from exporter.checks import containerd as containerd_checks
from exporter.checks.verdict import counted
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.cri import CriStatus
from exporter.host.facts.engines import Docker, nvidia_runtime
from remediator.errors import StepError
from remediator.execute import cri_pod
from remediator.execute.machine import Machine

_ENVIRONMENT = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
_CDI_DEVICE = "nvidia.com/gpu=all"
_CONTROL_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm")
# Only the shell's built-ins, so that any image with an sh will do. A CUDA image's own libcuda, under /usr/local/cuda,
# is no sign of a driver. A device cgroup that was not opened up shows only when the device is opened.
_SCRIPT = """\
for path in /dev/nvidia*; do [ -c "$path" ] && echo "$path"; done
for directory in /usr/lib /usr/lib64 /usr/lib/* /usr/lib/*/nvidia/* /usr/local/nvidia/lib64 /usr/local/glibc/usr/lib; do
  for path in "$directory"/libcuda.so.*.*; do [ -s "$path" ] && echo "$path"; done
done
case $(LC_ALL=C; (true </dev/nvidiactl) 2>&1) in *"not permitted"*) echo forbidden; esac
"""


def prove(machine: Machine, facts: Facts, image: str, seconds: float) -> str:
    """Return a sentence on what the container saw. Raises StepError if it did not start, or lacks a GPU."""
    if not machine.live:
        raise StepError(f"No container was started, since {machine.path} is not the root of this machine.")
    if found := _pod(facts, image):
        way, output = _describe(found), cri_pod.run(machine.root, found, seconds)
    else:
        way, output = _run_with_an_engine(machine, facts, image, seconds)
    return _judge(way, output.splitlines(), len(known(facts.pci).gpus))


def _pod(facts: Facts, image: str) -> cri_pod.Pod | None:
    """Return the pod to run, or None if this node's containers come from Docker or Podman."""
    containerd, engines = known(facts.containerd), maybe(facts.engines)
    crio = maybe(engines.crio) if engines else None
    if containerd and (containerd.has_kubelet or not (engines and engines.docker)):
        status = _ready("containerd", known(containerd.cri))
        name = containerd_checks.handler_name(facts, containerd.running) if containerd.running else "nvidia"
        if not containerd.has_kubelet and not status.handler(name) and engines and engines.podman:
            return None
    elif crio and crio.service.running:
        status = _ready("CRI-O", known(crio.status))
        name = facts.expected.runtime_class or "nvidia"
    else:
        return None
    # A handler that something needs is asked for even if it is absent, so that the runtime's refusal is seen.
    needed = facts.expected.runtime_class or (containerd and maybe(containerd.handler_needed))
    handler = name if needed or status.handler(name) else ""
    cdi = maybe(facts.cdi)
    by_cdi = not handler and status.cdi_enabled is not False and bool(cdi and cdi.specs)
    chosen = status.handler(handler or status.default_runtime)
    return cri_pod.Pod(
        status.socket,
        image,
        ("sh", "-c", _SCRIPT),
        _ENVIRONMENT,
        handler,
        cdi_device=_CDI_DEVICE if by_cdi else "",
        systemd_cgroup=bool(chosen and chosen.systemd_cgroup),
    )


def _ready(runtime: str, status: CriStatus | None) -> CriStatus:
    if status is None or status.state != "ready":
        raise StepError(f"No container was started, since {runtime} does not serve CRI.")
    return status


def _describe(pod: cri_pod.Pod) -> str:
    if pod.cdi_device:
        return f"A pod with the CDI device {pod.cdi_device}"
    return f"A pod on the {pod.handler or 'default'} handler"


def _run_with_an_engine(machine: Machine, facts: Facts, image: str, seconds: float) -> tuple[str, str]:
    """Return how the container was started, and what it printed. A Docker that is stopped is left so."""
    engines = known(facts.engines)
    docker = known(engines.docker)
    if docker and docker.service.running is not False:
        program, options = ["docker", f"--host=unix://{docker.socket}"], _docker_options(facts, docker)
        way = f"A Docker container with {options[0]}"
    elif engines.podman:
        program, options = ["podman"], [f"--device={_CDI_DEVICE}", "--security-opt=label=disable"]
        way = f"A Podman container with --device={_CDI_DEVICE}"
    else:
        raise StepError("No container was started, since no containerd, CRI-O or Docker runs, and there is no Podman.")
    name = f"nvidia-gpu-remediator-verify-{os.urandom(4).hex()}"
    common = ["run", "--rm", f"--name={name}", "--network=none", "--entrypoint=sh"]
    try:
        outcome = machine.ask([*program, *common, *options, image, "-c", _SCRIPT], seconds)
    finally:  # --rm does not help if the client was killed at the deadline
        machine.ask([*program, "rm", "--force", name])
    if outcome.code:
        raise StepError(f"{way} failed: {outcome.error or outcome.stderr.strip()[-1000:]}")
    return way, outcome.stdout


def _docker_options(facts: Facts, docker: Docker) -> list[str]:
    """Ask with --gpus, unless the hook behind it is absent or switched off and the daemon offers another way."""
    daemon, toolkit = maybe(docker.daemon), maybe(facts.toolkit)
    hook_refuses = toolkit is not None and maybe(toolkit.mode) in ("cdi", "csv")
    if daemon and (hook_refuses or not docker.hook):
        if runtime := nvidia_runtime(daemon.runtimes):
            return [f"--runtime={runtime.name}", *(f"--env={name}={value}" for name, value in _ENVIRONMENT.items())]
        if daemon.cdi:
            return [f"--device={_CDI_DEVICE}"]
    return ["--gpus=all"]


def _judge(way: str, lines: list[str], expected_gpus: int) -> str:
    gpus = [line for line in lines if re.fullmatch(r"/dev/nvidia\d+", line)]
    library = next((posixpath.basename(line) for line in lines if "/libcuda.so." in line), "")
    missing = [device for device in _CONTROL_DEVICES if device not in lines]
    if not library:
        missing.append("libcuda")
    if len(gpus) < max(expected_gpus, 1):
        missing.insert(0, f"{expected_gpus - len(gpus)} of the node's {counted(expected_gpus, 'GPU')}")
    if missing:
        raise StepError(f"{way} started, but it lacks {', '.join(missing)}.")
    if "forbidden" in lines:
        raise StepError(f"{way} has the devices, but its cgroup does not let it open them.")
    return f"{way} sees {counted(len(gpus), 'GPU')} and {library}."
