"""What real releases of containerd answered over CRI. tests/repair/test_real_containerd.py makes the recordings."""

import json

from exporter.host.cri import rpc
from tests.host.node import case

RELEASES = ("1.7", "2.2", "2.3")
CONFIG = "/etc/containerd/config.toml"


def load(release):
    return json.loads(case(f"containerd/answers/{release}.json"))


def files(config):
    """Return the files of one of test_real_programs.CONFIGS."""
    main, *drop_ins = config
    return {CONFIG: main, **{f"/etc/containerd/conf.d/{number}.toml": text for number, text in enumerate(drop_ins)}}


def excerpt(socket):
    """Return containerd's version, and the part of its verbose status that is about runtimes."""
    version = rpc.call(socket, "runtime.v1.RuntimeService/Version", {}, 30).text(3)
    config = json.loads(rpc.call(socket, "runtime.v1.RuntimeService/Status", {1: True}, 30).mapping(2)["config"])
    return {"version": version, "config": {key: config[key] for key in ("containerd", "enableCDI")}}


def outcome(status):
    """Return one line for a containerd's start. `status` is None if it exited."""
    if status is None:
        return "exits"
    if status.state != "ready":
        return status.state
    return describe(status.default_runtime, status.cdi_enabled, status.handlers)


def describe(default, cdi_enabled, handlers):
    words = [f"default={default}", f"cdi={'on' if cdi_enabled else 'off'}"]
    for handler in handlers:
        cgroups = "systemd" if handler.systemd_cgroup else "cgroupfs"
        words.append(f"{handler.name}({handler.binary or 'runc'},{cgroups})")
    return " ".join(words)
