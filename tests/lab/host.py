"""A throwaway Debian machine in namespaces of its own, where a test may install, break, restart and reboot."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from tests.guard import SYSTEM_PATH
from tests.lab import confine, process
from tests.lab.cache import PROJECT, require_root
from tests.lab.tools import tool

_NEVER_ALLOWED = ("sys_module", "sys_rawio", "sys_time", "syslog", "audit_control", "audit_read")
_ENVIRONMENT = {
    "PATH": os.pathsep.join([*SYSTEM_PATH, f"{sys.prefix}/bin"]),
    "HOME": "/root",
    "LC_ALL": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}


def _without(*capabilities):
    return "--bounding-set=" + ",".join(f"-{name}" for name in (*_NEVER_ALLOWED, *capabilities))


def _namespace(pid, name):
    return str(Path(f"/proc/{pid}/ns/{name}").readlink())


class Host:
    """A running copy of the directory `base`, for the length of a `with` block.

    This checkout and its Python are there, read-only, at the same paths, so the project's commands run as they are.

    systemd   boot it with the systemd that `base` holds; `systemctl reboot` then restarts the host alone
    online    share this machine's network, to reach the Debian mirror; otherwise it has only its own loopback
    disk      how much it may write; None writes through to `base`, which is how roots are built
    shares    more read-only directories, as {path inside: path here}
    kubelet   show it the cgroup v1 controllers and the sysctl values that a kubelet needs
    containers  let its services start containers: they may make device nodes, and keep images off the overlay
    """

    def __init__(
        self,
        base,
        *,
        systemd=False,
        online=False,
        disk="8G",
        shares=None,
        kubelet=False,
        name="lab-host",
        containers=False,
    ):
        require_root()
        assert Path(base).resolve() != Path("/"), "the base of a host is a throwaway root, not this machine's"
        assert not (online and (systemd or kubelet)), "services may not listen on this machine's network"
        python = {path: path for path in (str(PROJECT), sys.prefix, sys.base_prefix) if path != "/usr"}
        # In a PID namespace, reboot(2) only ends the namespace: systemd keeps that. runc makes device nodes.
        dropped = ([] if systemd else ["sys_boot"]) + ([] if kubelet or containers else ["mknod"])
        self.name = name
        self._spec = {
            "base": str(base),
            "name": name,
            "systemd": systemd,
            "online": online,
            "disk": disk,
            "kubelet": kubelet,
            "containers": containers,
            "shares": python | {inside: str(here) for inside, here in (shares or {}).items()},
            "bounding_set": _without(*dropped),
            "outer": {kind: _namespace("self", kind) for kind in (*confine.NAMESPACES, *([] if online else ["net"]))},
            "ip": str(tool("ip")),
            "files": {
                "/etc/hostname": f"{name}\n",
                "/etc/machine-id": f"{uuid.uuid4().hex}\n",
                "/etc/hosts": f"127.0.0.1 localhost {name}\n",
                "/etc/resolv.conf": Path("/etc/resolv.conf").read_text() if online else "nameserver 127.0.0.1\n",
            },
        }

    def __enter__(self):
        self._state = Path(tempfile.mkdtemp(prefix="lab-host-")).resolve()
        spec = json.dumps(self._spec | {"state": str(self._state)})
        unshare = ["unshare", "--mount", "--propagation=private", *([] if self._spec["online"] else ["--net"])]
        with (self._state / "console").open("w") as console:
            pipes = {"stdin": subprocess.PIPE, "stdout": console, "stderr": console}
            self._keeper = process.start(*unshare, sys.executable, "-I", confine.__file__, "keep", spec, **pipes)
        try:
            self.wait_for_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._keeper.stdin.close()
        self._keeper.wait(60)
        shutil.rmtree(self._state)

    def _init_pid(self):
        """The host's PID 1, proved to be this host's and in none of this machine's namespaces."""
        pid = (self._state / "init.pid").read_text().strip()
        assert pid, "the host is still booting"
        assert all(_namespace(pid, kind) != outer for kind, outer in self._spec["outer"].items())
        assert Path(f"/proc/{pid}/root/run/lab/state").read_text() == str(self._state)
        return pid

    def _command(self, argv, env):
        variables = [f"{name}={value}" for name, value in (_ENVIRONMENT | (env or {})).items()]
        namespaces = ["--mount", "--pid", "--uts", "--ipc", "--net", "--cgroup", "--root", "--wd"]
        enter = ["nsenter", "--target", self._init_pid(), *namespaces]
        return [*enter, "setpriv", _without("sys_boot", "mknod"), "env", "-i", *variables, *argv]

    def run(self, *argv, env=None, **options):
        """Run a command inside. It takes `check` (on by default), `input` and `timeout`, and captures text."""
        return process.run(*self._command(argv, env), **options)

    def serving(self, *argv, log, env=None):
        """Keep a command running inside for the length of a `with` block, which ends it with SIGKILL."""
        return process.serving(*self._command(argv, env), log=log)

    def read(self, path):
        return self.run("cat", path).stdout

    def write(self, path, content, mode=0o644):
        data = content.encode() if isinstance(content, str) else content
        self.run("install", "-D", f"--mode={mode:o}", "/dev/stdin", path, input=data, text=False)

    def exists(self, path):
        return self.run("test", "-e", path, check=False).returncode == 0

    @property
    def root(self):
        """The host's / as seen from here, for `--host.root`. Never write through it: an absolute link leads here."""
        return Path(f"/proc/{self._init_pid()}/root")

    @property
    def boot_id(self):
        """Read from outside: a shutdown stops every process inside, and nsenter then stops with its child, for good."""
        return (self.root / "proc/sys/kernel/random/boot_id").read_text().strip()

    def wait_for_boot(self, after=None):
        """Wait until the host is up, in a boot other than the one with the id `after`."""

        def up():
            if self._keeper.poll() is not None:
                raise RuntimeError(f"the host has stopped:\n{(self._state / 'console').read_text()}")
            if self.boot_id == after:
                return False
            if not self._spec["systemd"]:
                return True
            return self.run("systemctl", "is-system-running", check=False).stdout.strip() in ("running", "degraded")

        process.wait_for("the host to boot", up, timeout=120)

    def reboot(self):
        before = self.boot_id
        self.run("systemctl", "reboot", check=False)
        self.wait_for_boot(after=before)

    @contextlib.contextmanager
    def network(self):
        """Put this thread on the host's network, with the sockets and programs it starts, across reboots too."""
        with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{self._keeper.pid}/ns/net").open() as theirs:
            _set_namespace(theirs)
            try:
                yield
            finally:
                _set_namespace(ours)


def _set_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
