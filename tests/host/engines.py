"""Turns the healthy fixture node into one that runs Docker, Podman or CRI-O, laid out as their packages do."""

import json

from tests.host.node import case

DAEMON_JSON = "/etc/docker/daemon.json"
RUNTIME, HOOK = "/usr/bin/nvidia-container-runtime", "/usr/bin/nvidia-container-runtime-hook"
NVIDIA = {"runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}}}
HOOK_FILE = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
CRIO_OWN, CRIO_NVIDIA = "/etc/crio/crio.conf.d/10-crio.conf", "/etc/crio/crio.conf.d/99-nvidia.conf"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
CRIO_DEFAULTS = """\
[crio.runtime]
default_runtime = "crun"

[crio.runtime.runtimes.crun]
runtime_path = "/usr/libexec/crio/crun"
runtime_root = "/run/crun"
monitor_path = "/usr/libexec/crio/conmon"
allowed_annotations = ["io.containers.trace-syscall"]
"""
CRIO_HANDLER = f"""\
[crio.runtime.runtimes.nvidia]
runtime_path = "{RUNTIME}"
monitor_path = "/usr/libexec/crio/conmon"
"""


def service(node, unit, command):
    node.write(f"/usr/lib/systemd/system/{unit}", f"[Service]\n{command}\n")
    node.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", f"/usr/lib/systemd/system/{unit}")
    node.start(unit)


def without_containerd(node):
    node.remove("/usr/bin/containerd", "/etc/containerd")
    node.package("containerd", None)
    node.stop("containerd.service")
    node.write(HOOK, age=7200)


def docker(node, settings=None, version="26.1.5"):
    without_containerd(node)
    node.write("/usr/bin/dockerd")
    node.package("docker-ce", f"5:{version}-1")
    command = "EnvironmentFile=-/etc/default/docker\nExecStart=/usr/bin/dockerd -H fd:// $DOCKER_OPTS"
    service(node, "docker.service", command)
    if settings is not None:
        daemon_json(node, settings)


def daemon_json(node, settings, age=7200):
    node.write(DAEMON_JSON, settings if isinstance(settings, str | bytes) else json.dumps(settings, indent=2), age=age)


def podman(node, version="4.9.3"):
    without_containerd(node)
    node.write("/usr/bin/podman")
    node.package("podman", f"{version}+ds1-1")


def spec_with_groups():
    """Return a spec as toolkit 1.19 and later make it."""
    text = case("cdi/fresh.yaml").replace("cdiVersion: 0.5.0", "cdiVersion: 0.7.0")
    return text.replace("\ncontainerEdits:\n", "\ncontainerEdits:\n  additionalGids: [44]\n")


def hook(node, program=HOOK):
    settings = {"path": program, "args": ["nvidia-container-runtime-hook", "prestart"]}
    document = {"version": "1.0.0", "hook": settings, "when": {"always": True}, "stages": ["prestart"]}
    node.write(HOOK_FILE, json.dumps(document, indent=4))


def crio(node, handler=CRIO_HANDLER):
    without_containerd(node)
    node.remove("/etc/cdi")
    for program in ("/usr/bin/crio", "/usr/libexec/crio/crun", "/usr/libexec/crio/conmon", "/usr/bin/runc"):
        node.write(program)
    node.package("cri-o", "1.32.1-1.1")
    service(node, "crio.service", "ExecStart=/usr/bin/crio $CRIO_CONFIG_OPTIONS")
    node.write(CRIO_OWN, CRIO_DEFAULTS, age=7200)
    if handler:
        node.write(CRIO_NVIDIA, handler, age=7200)


def crio_methods(handlers, is_ready=lambda: True):
    """Return the methods of a CRI-O for tests/host/cri_server.py. Both arguments are called for each answer."""

    def status(request):
        return {1: {1: [{1: "RuntimeReady", 2: is_ready()}]}, 3: [{1: name} for name in handlers()]}

    return {"Version": lambda request: {2: "cri-o", 3: "1.32.1"}, "Status": status}
