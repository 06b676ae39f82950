"""Gives the healthy fixture node the engines, services and containers that the toolkit's checks look at."""

import json

from exporter.host.paths import TOOLKIT_CONFIG
from tests.host.node import case

HOOKED = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{'a' * 64}/config.json"
_UNIT = "nvidia-cdi-refresh.service"
_REFRESH = """\
[Unit]
ConditionPathExists=|/usr/bin/nvidia-smi
ConditionPathExists=|/usr/sbin/nvidia-smi

[Service]
ExecCondition=/usr/bin/grep -qE '/(nvidia|nvidia-current)[.]ko' /lib/modules/%v/modules.dep
ExecStart=/usr/bin/nvidia-ctk cdi generate
"""


def stock(node):
    """Install toolkit 1.20 with the config that it generates, and return that."""
    node.toolkit("1.20.0")
    for program in ("/usr/bin/runc", "/sbin/ldconfig"):
        node.write(program)
    node.write(TOOLKIT_CONFIG, case("toolkit/generated.toml"))
    return case("toolkit/generated.toml")


def docker(node, version, **settings):
    for program in ("dockerd", "nvidia-container-runtime-hook"):
        node.write(f"/usr/bin/{program}")
    node.package("docker-ce", f"5:{version}-1")
    node.write("/etc/docker/daemon.json", json.dumps(settings), age=7200)


def podman(node):
    """Replace containerd."""
    node.remove("/usr/bin/containerd", "/etc/containerd")
    node.package("containerd", None)
    node.stop("containerd.service")
    node.write("/usr/bin/podman")


def refresh_service(node, *, enabled=True):
    node.write("/usr/bin/nvidia-smi")
    node.write(f"/usr/lib/systemd/system/{_UNIT}", _REFRESH)
    if enabled:
        node.link(f"/etc/systemd/system/multi-user.target.wants/{_UNIT}", f"/usr/lib/systemd/system/{_UNIT}")


def hooked_container(node, cgroup="kubepods.slice:cri-containerd:abc", visible="all", devices=()):
    spec = {
        "process": {"env": ["TOKEN=hunter2", f"NVIDIA_VISIBLE_DEVICES={visible}"]},
        "hooks": {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}]},
        "linux": {"cgroupsPath": cgroup, "resources": {"devices": [{"allow": False, "access": "rwm"}, *devices]}},
    }
    node.write(HOOKED, json.dumps(spec))
