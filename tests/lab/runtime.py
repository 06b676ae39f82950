"""The lab node's two OCI runtimes: runc, after a change to each container's spec. Runs inside the node.

runtime.py runc ARGS...     keeps the container, even a privileged one, within the lab's confinement
runtime.py nvidia ARGS...   also does what NVIDIA's runtime does: mounts the driver library if GPUs are asked for
"""

import contextlib
import itertools
import json
import os
import sys
from pathlib import Path

STAND_IN = "/opt/lab/driver/libnvidia-ml.so.1"

# The node itself lacks these, since they reach the shared kernel. Asking runc for one would fail the container.
_WITHHELD = {"CAP_SYSLOG", "CAP_SYS_MODULE", "CAP_SYS_BOOT", "CAP_SYS_RAWIO", "CAP_SYS_TIME"}


def _withhold(process):
    capabilities = process.get("capabilities", {})
    for kind, names in capabilities.items():
        capabilities[kind] = [name for name in names if name not in _WITHHELD]


def _confine(spec):
    _withhold(spec["process"])
    linux = spec["linux"]
    linux["readonlyPaths"] = sorted({*(linux.get("readonlyPaths") or ()), "/proc/sys"})
    linux["maskedPaths"] = sorted({*(linux.get("maskedPaths") or ()), "/proc/sysrq-trigger", "/proc/kmsg"})
    for mount in spec["mounts"]:
        if mount["destination"] == "/sys":
            mount["options"] = [*(option for option in mount["options"] if option != "rw"), "ro"]


def _inject_driver(spec):
    environment = dict(entry.split("=", 1) for entry in spec["process"]["env"])
    if environment.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void"):
        destination = f"/usr/lib/{os.uname().machine}-linux-gnu/libnvidia-ml.so.1"
        spec["mounts"].append({"source": STAND_IN, "destination": destination, "options": ["bind", "ro"]})
        spec["mounts"].append({"source": "/dev/null", "destination": "/dev/nvidiactl", "options": ["bind"]})


@contextlib.contextmanager
def _editing(file):
    content = json.loads(file.read_text())
    yield content
    file.write_text(json.dumps(content))


def main(handler, *arguments):
    after = dict(itertools.pairwise(arguments))
    if "--bundle" in after:
        with _editing(Path(after["--bundle"], "config.json")) as spec:
            _confine(spec)
            if handler == "nvidia":
                _inject_driver(spec)
    if "--process" in after:  # kubectl exec
        with _editing(Path(after["--process"])) as process:
            _withhold(process)
    os.execv("/usr/sbin/runc", ["runc", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
