"""A Debian 13 lab host on which NVIDIA's real container toolkit gives real containers the GPUs of NVIDIA's mock NVML.

    with real_toolkit.running("docker") as rig:
        rig.shell("nvidia-ctk runtime configure --runtime=docker; systemctl restart docker")
        assert sees_gpus(rig.docker("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"))

Debian packages neither, so they come from the folder that REAL_NVIDIA names, and tests that use them are `slow`:

    bin/      nvidia-ctk, nvidia-cdi-hook, nvidia-container-runtime, nvidia-container-runtime-hook
    systemd/  the toolkit's nvidia-cdi-refresh.service and nvidia-cdi-refresh.path
    mock/     libnvidia-ml.so (the mock), and libcuda.so (any library with the soname libcuda.so.1)
    containerd-VERSION/bin/  containerd, ctr and containerd-shim-runc-v2, of a 2.2 and of a 2.3 release

The kernel module, modprobe and nvidia-smi are the stand-ins of tests/repair/rig.py. There is no nvidia-container-cli,
so the legacy mode and `docker run --gpus` get as far as the real hook's call to it.
"""

import contextlib
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

from tests.lab.cache import PROJECT, unavailable
from tests.lab.host import Host
from tests.lab.roots import SYSTEMD, debian_root
from tests.lab.tools import tool
from tests.repair.rig import GPUS, LIB, Link, Rig, deb, module, standin

DRIVER, TOOLKIT = "550.127.08", "1.20.0"
STAND_INS = PROJECT / "tests/repair/standins/toolkit"  # for the tests that run with either toolkit
REAL = "/opt/real"  # where the host sees the folder
IMAGE, IMAGE_FILE = "localhost/busybox:lab", "/opt/lab/busybox.tar"  # it can be a pod's sandbox too
UUIDS = tuple(f"GPU-000000{address[5:7]}-aaaa-4bbb-8ccc-000000000001" for address in GPUS)
LOOK = ("sh", "-c", f"ls /dev/nvidia* {LIB}/libcuda.so.*")

# The programs that show each runtime to be installed. containerd and runc stay for Docker.
# Docker goes first, since it waits for a containerd that was stopped under it.
_PROGRAMS = {
    "docker": "/usr/sbin/dockerd /usr/bin/docker /etc/docker",
    "containerd": "/usr/bin/containerd /etc/containerd",
    "podman": "/usr/bin/podman",
}
_UNITS = {"containerd": "containerd.service", "docker": "docker.service docker.socket"}
# The host has no network, no cgroup controller and no right to raise a limit.
_WITHIN_THE_LAB = {
    "/etc/default/docker": 'DOCKER_OPTS="--iptables=false --ip6tables=false --ip-forward=false --bridge=none"\n',
    "/etc/containers/containers.conf.d/lab.conf": (
        "[containers]\npids_limit = 0\ndefault_sysctls = []\n"
        'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
    ),
}
_MOCK_CONFIG = {
    "version": "1.0",
    "system": {"driver_version": DRIVER, "nvml_version": f"12.{DRIVER}", "cuda_version_major": 12},
    "device_defaults": {"name": "NVIDIA L4", "architecture": "ada", "compute_capability": {"major": 8, "minor": 9}},
    "devices": [
        {"index": index, "minor_number": index, "uuid": UUIDS[index], "pci": {"bus_id": address}}
        for index, address in enumerate(GPUS)
    ],
}


def folder():
    """Return the folder with NVIDIA's programs, or skip the test."""
    path = Path(os.environ.get("REAL_NVIDIA") or "/nonexistent")
    if not (path / "bin/nvidia-ctk").exists():
        unavailable("set REAL_NVIDIA to a folder with NVIDIA's toolkit and mock NVML (see tests/lab/real_toolkit.py)")
    return path


def root():
    """Return Debian 13 with its own containerd 1.7, Docker 26 and Podman 5."""
    return debian_root(*SYSTEMD, "containerd", "docker.io", "docker-cli", "podman", "runc", "crun", suite="trixie")


@contextlib.contextmanager
def running(*runtimes, toolkit=True):
    """Boot a host with the driver loaded, and with only these of containerd, Docker and Podman.

    Each has its stock configuration and holds IMAGE. There is no CDI spec, and no nvidia-cdi-refresh.
    """
    with Host(root(), systemd=True, containers=True, shares={REAL: folder()}) as host:
        rig = RealToolkit(host)
        rig.keep_only(runtimes)
        if toolkit:
            rig.install_toolkit()
        yield rig


def sees_gpus(done):
    """Return whether a container that ran LOOK was given a GPU, the control devices and libcuda."""
    wanted = {"/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm", f"{LIB}/libcuda.so.{DRIVER}"}
    return done.returncode == 0 and wanted <= set(done.stdout.split())


def toolkit_files():
    """Return the toolkit's programs as links, for `Rig.put` or for a package."""
    return {f"/usr/bin/{path.name}": Link(f"{REAL}/bin/{path.name}") for path in folder().glob("bin/*")}


def image_archive():
    """Return IMAGE, which holds only busybox, in the format of `docker save`."""
    programs = {f"bin/{name}": Link("busybox") for name in ("sh", "ls", "cat", "sleep", "true", "test", "find", "grep")}
    layer = _archive({"bin/busybox": tool("busybox").read_bytes(), "etc/ld.so.conf": b"", **programs})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return _archive({"layer.tar": layer, **documents})


class RealToolkit(Rig):
    """A rig whose driver is NVIDIA's mock, with real device nodes that nothing in the kernel serves."""

    def __init__(self, host):
        super().__init__(host)
        self.put(
            {
                **module(DRIVER, self.kernel),
                **_WITHIN_THE_LAB,
                f"/lib/modules/{self.kernel}/modules.dep": "updates/nvidia.ko:\n",
                f"{LIB}/libcuda.so.1": Link(f"libcuda.so.{DRIVER}"),
                f"{LIB}/libnvidia-ml.so.1": Link(f"libnvidia-ml.so.{DRIVER}"),
                "/usr/config/config.yaml": json.dumps(_MOCK_CONFIG),  # where the mock looks, given its own place
                "/usr/bin/nvidia-smi": standin("nvidia-smi"),
                "/usr/local/sbin/rig-modprobe": standin("modprobe"),
                "/usr/local/sbin/modprobe": standin("modprobe-with-nodes"),
                "/usr/sbin/modprobe": Link("/usr/local/sbin/modprobe"),
                "/var/lib/rig/uvm-major": "509\n",
                IMAGE_FILE: image_archive(),
            }
        )
        self.shell(
            f"for name in libcuda libnvidia-ml; do cp {REAL}/mock/$name.so {LIB}/$name.so.{DRIVER}; done\n"
            "ldconfig; modprobe nvidia"
        )

    def keep_only(self, runtimes):
        """Remove the other runtimes, and load IMAGE into these. Docker runs on the system's containerd."""
        kept = {*runtimes, "containerd"} if "docker" in runtimes else set(runtimes)
        script = []
        for name in _PROGRAMS:
            if name in kept:
                continue
            if name in _UNITS:
                script.append(f"systemctl disable --now {_UNITS[name]}")
            script.append(f"rm -rf {_PROGRAMS[name]}")
        if "containerd" in runtimes:
            script += [f"ctr --namespace={space} images import {IMAGE_FILE}" for space in ("default", "k8s.io")]
        if "docker" in runtimes:
            script.append(f"systemctl reset-failed; systemctl restart docker; docker load --input={IMAGE_FILE}")
        if "podman" in runtimes:
            script.append(f"systemd-run --quiet --wait --pipe podman load --input={IMAGE_FILE}")
        self.shell("\n".join(script))

    def install_toolkit(self, version=TOOLKIT):
        """Install the toolkit as a package, with the config.toml that its own package generates."""
        name, _, data = deb("nvidia-container-toolkit", version, toolkit_files())
        self.put({f"/tmp/{name}": data})
        self.shell(
            f"dpkg --install /tmp/{name}; mkdir -p /etc/nvidia-container-runtime\n"
            "nvidia-ctk --quiet config --config-file=/etc/nvidia-container-runtime/config.toml --in-place"
        )

    def install_refresh_units(self):
        """Install nvidia-cdi-refresh's units, neither enabled nor started."""
        self.shell(
            f"cp {REAL}/systemd/nvidia-cdi-refresh.* /usr/lib/systemd/system/\n"
            # systemd reads %v from uname, which a lab host cannot change.
            f"ln -sfn {self.kernel} /lib/modules/$(uname -r); systemctl daemon-reload"
        )

    def ctr(self, *options, command=LOOK):
        """Run a container with containerd's own client. Like the next two, it returns the finished process."""
        name = f"lab-{os.urandom(4).hex()}"
        return self.as_service("ctr", "run", "--rm", "--cpu-shares=0", *options, IMAGE, name, *command)

    def docker(self, *options, command=LOOK):
        return self.as_service("docker", "run", "--rm", "--network=none", *options, IMAGE, *command)

    def podman(self, *options, command=LOOK):
        return self.as_service("podman", "run", "--rm", "--network=none", *options, IMAGE, *command)

    def trial(self, *flags):
        """Return what `verify --container` prints."""
        path = self.shell("echo $PATH").strip()
        done = self.as_service("env", f"PATH={path}", "nvidia-gpu-remediator", "verify", f"--container={IMAGE}", *flags)
        return done.stdout + done.stderr

    def as_service(self, *argv):
        """Run a command in the host's own cgroups and with its capabilities, which starting a container needs."""
        return self.host.run("systemd-run", "--quiet", "--wait", "--pipe", "--collect", *argv, check=False)


def _archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.mode = 0o755
            if isinstance(content, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
