"""Every step that keeps a lab host away from the machine it runs on. `Host` runs this file as a program.

    keep SPEC   in a new mount namespace: mounts the overlay, makes child cgroups, and boots the host until told to stop
    init SPEC   as PID 1 of new PID, mount, UTS, IPC and cgroup namespaces: builds /dev, /proc and /sys, leaves this
                machine's file system behind, gives up capabilities, and becomes the host's init

All mounts vanish with the namespaces. It needs only the standard library.
"""

import contextlib
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

NAMESPACES = ("pid", "mnt", "uts", "ipc", "cgroup")
_MOST_BOOTS = 10
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
_DEVICE_LINKS = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
_CGROUP_LIMITS = {"memory": ("memory.limit_in_bytes", "6G"), "pids": ("pids.max", "2000")}

# The kubelet insists on these values. It is shown files that hold them; this machine's own stay as they are.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}

# Units that would reach for the shared kernel, a console or the network, or hide a checkout that lies under /tmp.
_MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount e2scrub_all.timer
    e2scrub_reap.service fstrim.timer getty-static.service modprobe@.service proc-sys-fs-binfmt_misc.automount
    sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    systemd-binfmt.service systemd-modules-load.service systemd-sysctl.service tmp.mount
"""


def _run(*argv):
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL)


def _mount(kind, target, options="rw"):
    Path(target).mkdir(parents=True, exist_ok=True)
    _run("mount", "-t", kind, "-o", options, kind, target)


def _bind(source, target, options="rw"):
    _run("mount", "--bind", "-o", options, source, target)


def _hierarchies(spec):
    """(name, mount options, this process's cgroup) of the unified hierarchy, and for a kubelet of each v1 one too."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            yield "unified", "rw", path
        elif spec["kubelet"]:
            named = controllers.startswith("name=")
            yield controllers.removeprefix("name="), f"none,{controllers}" if named else controllers, path


@contextlib.contextmanager
def _child_cgroups(spec):
    groups = []
    try:
        for name, _, path in _hierarchies(spec):
            top = Path("/sys/fs/cgroup", name)
            parent = (top if top.exists() else top.parent) / path.lstrip("/")
            group = parent / f"lab-host-{os.getpid()}"
            group.mkdir()
            groups.append(group)
            if name == "cpuset":
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (group / file).write_text((parent / file).read_text())
            if name in _CGROUP_LIMITS:
                file, limit = _CGROUP_LIMITS[name]
                (group / file).write_text(limit)
        yield groups
    finally:
        for group in groups:
            _remove_cgroup(group)


def _remove_cgroup(group):
    for _ in range(200):  # Killed processes take a moment to leave.
        with contextlib.suppress(OSError):
            for directory, _, _ in os.walk(group, topdown=False):
                Path(directory).rmdir()
            return
        time.sleep(0.05)


def _join(groups):
    for group in groups:
        (group / "cgroup.procs").write_text(str(os.getpid()))


def keep(spec):
    state = Path(spec["state"])
    root = state / "root"
    root.mkdir()
    if spec["disk"] is None:
        _bind(spec["base"], root)
    else:
        changes = state / "changes"
        _mount("tmpfs", changes, f"size={spec['disk']}")
        for name in ("upper", "work"):
            (changes / name).mkdir()
        _mount("overlay", root, f"lowerdir={spec['base']},upperdir={changes}/upper,workdir={changes}/work")
        stores = {"containerd", "kubelet"} if spec["kubelet"] else set()  # These cannot work on an overlay.
        if spec["containers"]:
            stores |= {"containerd", "containers", "docker"}
        for name in stores:
            _mount("tmpfs", root / "var/lib" / name, f"size={spec['disk']},mode=700")
    if not spec["online"]:
        _run(spec["ip"], "link", "set", "lo", "up")

    # Standard input closes when the test ends, however it ends.
    stop = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    stop.start()
    unshare = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]
    for _ in range(_MOST_BOOTS):
        with _child_cgroups(spec) as groups:
            argv = [*unshare, sys.executable, "-I", __file__, "init", json.dumps(spec)]
            boot = subprocess.Popen(argv, stdin=subprocess.DEVNULL, preexec_fn=lambda: _join(groups))
            while boot.poll() is None and stop.is_alive():
                stop.join(0.05)
            boot.kill()
            boot.wait()
        (state / "init.pid").unlink(missing_ok=True)
        if boot.returncode != -signal.SIGHUP:  # How the kernel reports reboot(2) in a PID namespace.
            break


def _private_dev():
    """No disks, and a plain file in place of the kernel log."""
    _mount("tmpfs", "dev", "mode=755")
    for name, number in _DEVICES.items():
        os.mknod(f"dev/{name}", stat.S_IFCHR, os.makedev(*number))
        Path("dev", name).chmod(0o666)
    Path("dev/shm").mkdir()
    _mount("devpts", "dev/pts", "newinstance,ptmxmode=666")
    for name, target in _DEVICE_LINKS.items():
        Path("dev", name).symlink_to(target)
    Path("dev/kmsg").touch()


def _private_proc(spec):
    _mount("proc", "proc")
    _bind("proc/sys", "proc/sys", "ro")
    for name in ("proc/sysrq-trigger", "proc/kmsg"):
        if Path(name).exists():
            _bind("dev/null", name)
    shown = {"kernel/random/boot_id": uuid.uuid4()}
    if spec["kubelet"]:
        shown |= _KUBELET_SYSCTLS
        _bind("proc/sys/net", "proc/sys/net")  # These belong to the host's own network namespace; the CNI sets some.
        _run("mount", "-o", "remount,bind,rw", "proc/sys/net")
    for name, value in shown.items():
        file = Path("run/lab/sysctl", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")
        _bind(file, f"proc/sys/{name}")


def _private_sys(spec):
    """Read-only, but for cgroups. They are mounted inside the cgroup namespace, so each root is our own child."""
    _mount("sysfs", "sys", "ro")
    if not spec["kubelet"]:
        _mount("cgroup2", "sys/fs/cgroup")
        return
    _mount("tmpfs", "sys/fs/cgroup", "mode=755")
    for name, options, _ in _hierarchies(spec):
        top = Path("sys/fs/cgroup", name)
        _mount("cgroup2" if name == "unified" else "cgroup", top, options)
        if "1" not in (top / "cgroup.procs").read_text().split() or (top / "release_agent").exists():
            sys.exit(f"{top} is not the lab's own cgroup")
    _run("mount", "-o", "remount,bind,ro", "sys/fs/cgroup")


def _inside(path):
    """A path in the host's root. Until the pivot, a symbolic link that the host made could lead to this machine."""
    resolved = Path(path.lstrip("/")).resolve()
    if not resolved.is_relative_to(Path.cwd()):
        sys.exit(f"{path} leads out of the host's root")
    return resolved


def init(spec):
    shared = [name for name, outer in spec["outer"].items() if str(Path("/proc/self/ns", name).readlink()) == outer]
    if os.getpid() != 1 or shared:
        sys.exit(f"not PID 1 of new namespaces (shared with the machine: {shared})")
    pid_outside = Path("/proc/self").readlink()
    pid_file = Path(spec["state"], "init.pid").open("w")  # noqa: SIM115 (written once the machine is out of reach)

    os.chdir(Path(spec["state"], "root"))
    socket.sethostname(spec["name"])
    _mount("tmpfs", _inside("/run"), "mode=755")
    _private_dev()
    _private_proc(spec)
    _private_sys(spec)
    for target, source in spec["shares"].items():
        _inside(target).mkdir(parents=True, exist_ok=True)
        _bind(source, _inside(target), "ro")
    Path("run/lab/state").write_text(spec["state"])
    Path("run/lab/machine").mkdir()
    _run("pivot_root", ".", "run/lab/machine")
    os.chdir("/")
    _run("umount", "--lazy", "/run/lab/machine")
    _run("mount", "--make-rshared", "/")

    for name, text in spec["files"].items():
        Path(name).unlink(missing_ok=True)
        Path(name).write_text(text)
    if spec["systemd"]:
        for unit in _MASKED_UNITS.split():
            mask = Path("/etc/systemd/system", unit)
            mask.unlink(missing_ok=True)
            mask.symlink_to("/dev/null")
    with pid_file:
        print(pid_outside, file=pid_file)
    program = ["/lib/systemd/systemd"] if spec["systemd"] else ["/bin/sh", "-c", "while :; do sleep 1d & wait; done"]
    os.execve("/usr/bin/setpriv", ["setpriv", spec["bounding_set"], *program], {"container": "lab"})


if __name__ == "__main__":
    {"keep": keep, "init": init}[sys.argv[1]](json.loads(sys.argv[2]))
