"""How a stop is told from a crash, and a kubelet is started again, on real systemd."""

import sys

import pytest

from tests.lab.process import wait_for

pytestmark = pytest.mark.lab

WANTED = "[Install]\nWantedBy=multi-user.target\n"
NEEDS_THE_RUNTIME = "[Unit]\nRequires=runtime.service\nAfter=runtime.service\n"
UNITS = {
    "clean.service": f"[Service]\nExecStart=sleep inf\nRestart=always\n{WANTED}",
    "unclean.service": f"[Service]\nExecStart=sleep inf\nKillSignal=SIGUSR1\nRestart=always\n{WANTED}",
    "looping.service": f"[Service]\nExecStart=false\nRestart=always\nRestartSec=0\n{WANTED}",
    "crashed.service": f"[Service]\nExecStart=false\n{WANTED}",
    "activated.service": f"[Service]\nExecStart=false\n{WANTED}",
    "activated.socket": f"[Socket]\nListenStream=/run/activated\n{WANTED}",
    "runtime.service": "[Service]\nType=oneshot\nExecStart=test -e /repaired\n",
    "kubelet.service": f"{NEEDS_THE_RUNTIME}[Service]\nExecStart=sleep inf\n{WANTED}",
}
ASK = """
import sys
from pathlib import Path
from remediator.execute.machine import Machine
from remediator.guard import units

machine = Machine(Path("/"))
units.revive_kubelet(machine)
print(*(name for name in sys.argv[1:] if units.was_stopped(machine, f"{name}.service")))
"""


def test_a_stop_is_told_from_a_crash(booted_host):
    host = booted_host

    def states(*names):
        return host.run("systemctl", "is-active", *names, check=False).stdout.split()

    for name, text in UNITS.items():
        host.write(f"/etc/systemd/system/{name}", text)
    host.run("systemctl", "enable", "--now", *UNITS, check=False)
    wait_for("the crashes", lambda: set(states("looping", "crashed", "activated", "runtime")) == {"failed"})
    host.run("systemctl", "stop", "clean", "unclean", "activated.socket")
    assert states("clean", "unclean", "kubelet") == ["inactive", "failed", "inactive"]

    host.write("/repaired", "")
    stopped = host.run(sys.executable, "-c", ASK, "clean", "unclean", "looping", "crashed", "activated").stdout
    assert stopped.split() == ["clean", "unclean", "activated"]
    wait_for("the kubelet", lambda: states("kubelet") == ["active"])

    host.run("systemctl", "stop", "kubelet")
    assert host.run(sys.executable, "-c", ASK, "kubelet").stdout == "kubelet\n"
