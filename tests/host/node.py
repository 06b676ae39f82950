"""Builds a node as a directory tree, laid out as the real packages and the kernel lay it out."""

import gzip
import json
import lzma
import os
import shutil
import time
from pathlib import Path

from exporter.checks.report import evaluate
from exporter.host.facts import Expected
from exporter.host.gather import Settings, look

DRIVER = "550.127.08"
KERNEL = "6.8.0-50-generic"
LIB = "/usr/lib/x86_64-linux-gnu"
DRIVER_ROOT, VALIDATIONS = "/run/nvidia/driver", "/run/nvidia/validations"
GPUS = ("0000:3b:00.0", "0000:5e:00.0")
BOOT_ID = "11111111-2222-4333-8444-555555555555"
CASES = Path(__file__).parent / "cases"
L4, H100, B200, GB200, V100, K80 = 0x27B8, 0x2330, 0x2901, 0x2941, 0x1DB4, 0x102D
TOOLKIT_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
SIGNED = b"~Module signature appended~\n"


def case(name):
    return (CASES / name).read_text()


class Node:
    """Starts as a running Ubuntu 24.04 with no GPU. Paths are the node's own."""

    def __init__(self, path, kernel=KERNEL):
        self.path = Path(path)
        self.kernel = kernel
        self.packages = {}
        for directory in (
            "/usr/lib",
            "/usr/bin",
            "/sys/bus/pci/devices",
            "/sys/bus/pci/drivers",
            "/run/systemd/units",
            "/dev",
        ):
            self.at(directory).mkdir(parents=True, exist_ok=True)
        self.link("/lib", "usr/lib")
        self.link("/var/run", "/run")
        self.os("ubuntu", "24.04", like="debian")
        self.write("/proc/sys/kernel/osrelease", kernel + "\n")
        self.write("/proc/sys/kernel/random/boot_id", BOOT_ID + "\n")
        self.write("/proc/uptime", "86400.00 170000.00\n")
        self.install_kernel(kernel)
        self.package("base-files", "13ubuntu10")

    def at(self, path):
        return self.path / path.lstrip("/")

    def write(self, path, content="", age=None):
        file = self.at(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        if age is not None:
            self.age(path, age)

    def age(self, path, seconds):
        os.utime(self.at(path), (time.time() - seconds,) * 2, follow_symlinks=False)

    def link(self, path, target):
        self.remove(path)
        self.at(path).parent.mkdir(parents=True, exist_ok=True)
        self.at(path).symlink_to(target)

    def remove(self, *paths):
        for file in map(self.at, paths):
            if file.is_dir() and not file.is_symlink():
                shutil.rmtree(file)
            else:
                file.unlink(missing_ok=True)

    def os(self, name, version="1", like=""):
        self.write("/usr/lib/os-release", f'ID={name}\nVERSION_ID="{version}"\nID_LIKE="{like}"\n')
        self.link("/etc/os-release", "../usr/lib/os-release")

    def gpu(self, address, device=L4, driver="nvidia", vendor=0x10DE, pci_class=0x030200):
        home = f"/sys/devices/pci0000:00/{address}"
        for name, value in {"vendor": vendor, "device": device, "class": pci_class}.items():
            self.write(f"{home}/{name}", f"0x{value:04x}\n")
        self.link(f"/sys/bus/pci/devices/{address}", f"../../../devices/pci0000:00/{address}")
        self.remove(f"{home}/driver")
        if driver:
            self.link(f"{home}/driver", f"../../../bus/pci/drivers/{driver}")

    def gpus(self, device=L4, driver="nvidia"):
        for address in GPUS:
            self.gpu(address, device, driver)

    def package(self, name, version, status="install ok installed"):
        """A version of None removes it."""
        self.packages[name] = version and f"Package: {name}\nStatus: {status}\nVersion: {version}\nDescription: x\n y\n"
        self.write("/var/lib/dpkg/status", "\n".join(filter(None, self.packages.values())))

    def install_kernel(self, release):
        self.write(f"/boot/vmlinuz-{release}")
        self.write(f"/usr/lib/modules/{release}/modules.dep", "kernel/drivers/video/fbdev/nvidia/nvidiafb.ko:\n")

    def module(self, version=DRIVER, kernel=None, place="updates/dkms/nvidia.ko", flavour="open", **details):
        kernel = kernel or self.kernel
        licence = "Dual MIT/GPL" if flavour == "open" else "NVIDIA"
        fields = ["rhelversion=9.4", "srcversion=123.45", f"version={version}", f"license={licence}"]
        fields.append(f"vermagic={details.get('built_for', kernel)} SMP preempt mod_unload modversions ")
        content = b"\x7fELF\x02" + "\0".join(["", *fields, ""]).encode() + details.get("signature", b"")
        if place.endswith(".zst"):
            content = _zstd().compress(content)
        elif not place.endswith(".ko"):
            content = (lzma if place.endswith(".xz") else gzip).compress(content)
        self.write(f"/usr/lib/modules/{kernel}/{place}", content)
        self.write(f"/usr/lib/modules/{kernel}/modules.dep", f"{place}: kernel/drivers/gpu/drm/drm.ko\n")

    def dkms(self, version=DRIVER, kernel=None, state="installed", name="nvidia"):
        tree = f"/var/lib/dkms/{name}"
        self.write(f"/usr/src/{name}-{version}/dkms.conf")
        self.link(f"{tree}/{version}/source", f"/usr/src/{name}-{version}")
        kernel = kernel or self.kernel
        if state != "added":
            self.write(f"{tree}/{version}/{kernel}/x86_64/module/{name}.ko")
        if state == "installed":
            self.link(f"{tree}/kernel-{kernel}-x86_64", f"{version}/{kernel}/x86_64")

    def libraries(self, version=DRIVER, directory=LIB):
        for name in ("libcuda", "libnvidia-ml"):
            for old in self.at(directory).glob(f"{name}.so.*"):
                old.unlink()
            self.write(f"{directory}/{name}.so.{version}", b"\x7fELF\x02")
            self.link(f"{directory}/{name}.so.1", f"{name}.so.{version}")

    def load(self, version=DRIVER, flavour="open"):
        self.write("/sys/module/nvidia/version", version + "\n")
        self.write("/sys/module/nvidia/taint", "OE\n" if flavour == "open" else "POE\n")
        self.write("/proc/devices", case("proc/devices.txt"))
        for name, number in {"0": "195:0", "1": "195:1", "ctl": "195:255", "-uvm": "509:0"}.items():
            self.write(f"/dev/nvidia{name}")
            self.link(f"/dev/char/{number}", f"../nvidia{name}")

    def unload(self):
        self.remove("/sys/module/nvidia")
        for link in self.path.glob("sys/devices/*/*/driver"):
            link.unlink()

    def driver(self, version=DRIVER, flavour="open"):
        """Installed with DKMS, and loaded."""
        self.libraries(version)
        self.module(version, flavour=flavour)
        self.remove("/var/lib/dkms")
        self.dkms(version)
        self.package("libnvidia-compute-550-server", f"{version}-0ubuntu1")
        self.package("nvidia-dkms-550-server", f"{version}-0ubuntu1")
        self.load(version, flavour)

    def toolkit(self, version="1.17.8"):
        self.write("/usr/bin/nvidia-ctk")
        self.write("/usr/bin/nvidia-container-runtime")
        for name in TOOLKIT_PACKAGES:
            self.package(name, f"{version}-1")

    def containerd(self, config, version="1.7.24"):
        self.write("/usr/bin/containerd")
        self.package("containerd", f"{version}-0ubuntu1")
        self.write("/etc/containerd/config.toml", config, age=7200)
        self.start("containerd.service")

    def rancher(self, distribution="k3s", unit="k3s.service"):
        """Replaces the standalone containerd. Returns the directory of the rendered config."""
        self.remove("/usr/bin/containerd", "/etc/containerd")
        self.package("containerd", None)
        self.stop("containerd.service")
        directory = f"/var/lib/rancher/{distribution}/agent/etc/containerd"
        self.write(f"/usr/local/bin/{distribution}")
        self.start(unit)
        self.write(f"{directory}/config.toml", case("containerd/k3s-v3-ok.toml"), age=3590)
        return directory

    def nvswitches(self, version=DRIVER):
        """Makes it an HGX H100 board with Fabric Manager running."""
        self.gpus(H100)
        self.gpu("0000:05:00.0", 0x22A3, "nvidia-nvswitch", pci_class=0x068000)
        self.fabric_manager(version)

    def fabric_manager(self, version=DRIVER):
        self.write("/usr/bin/nv-fabricmanager")
        self.package("nvidia-fabricmanager-550", f"{version}-1")
        self.start("nvidia-fabricmanager.service")

    def pod(self, name, container, *lines, age=3000, restarts=0, namespace="gpu-operator"):
        """Writes one run of a container's log, in CRI's format. Returns its path."""
        path = f"/var/log/pods/{namespace}_{name}-x7k2p_{BOOT_ID}/{container}/{restarts}.log"
        self.write(path, "".join(f"2026-01-05T10:00:00.123456789Z stderr F {line}\n" for line in lines), age)
        return path

    def validated(self, *stages, host_driver=False, age=3000):
        """Leaves the files of exactly these stages, as the GPU Operator's validator writes them."""
        self.remove(VALIDATIONS)
        self.at(VALIDATIONS).mkdir(parents=True)
        for stage in stages:
            text = f"IS_HOST_DRIVER={str(host_driver).lower()}\n" if stage == "driver" else ""
            self.write(f"{VALIDATIONS}/{stage}-ready", text, age)
        self.age(VALIDATIONS, age)

    def operator(self, version=DRIVER, host_driver=False):
        """Adds a GPU Operator whose pods are all up. The driver is a container's, unless it is the host's."""
        self.at(f"{DRIVER_ROOT}/lib/firmware").mkdir(parents=True, exist_ok=True)
        if not host_driver:
            self.libraries(version, DRIVER_ROOT + LIB)
            self.write(f"{DRIVER_ROOT}/usr/bin/nvidia-smi")
            self.pod("nvidia-driver-daemonset", "nvidia-driver-ctr", "Done, now waiting for signal", age=3100)
        self.write("/usr/local/nvidia/toolkit/nvidia-container-runtime")
        self.write("/run/nvidia/toolkit/toolkit.pid", "4000\n")
        self.pod("nvidia-container-toolkit-daemonset", "nvidia-container-toolkit-ctr", "Waiting for signal")
        self.pod("nvidia-operator-validator", "nvidia-operator-validator", "all validations are successful")
        self.validated("driver", "toolkit", "cuda", "plugin", host_driver=host_driver)

    def device_plugin(self, kubelet="/var/lib/kubelet"):
        """Adds a kubelet with which the device plugin has registered."""
        self.write(f"{kubelet}/device-plugins/kubelet.sock", age=3500)
        self.write(f"{kubelet}/device-plugins/nvidia-gpu.sock", age=3000)
        registered = "Registered device plugin for 'nvidia.com/gpu' with Kubelet"
        self.pod("nvidia-device-plugin-daemonset", "nvidia-device-plugin", registered)

    def start(self, unit, ago=3600):
        self.link(f"/run/systemd/units/invocation:{unit}", "0123456789abcdef0123456789abcdef")
        self.age(f"/run/systemd/units/invocation:{unit}", ago)

    def stop(self, unit):
        self.remove(f"/run/systemd/units/invocation:{unit}")

    def log(self, *lines):
        self.write("/dev/kmsg", "".join(f"4,{n},{n * 1000},-;{line}\n" for n, line in enumerate(lines, 1)))

    def history(self, **fields):
        self.write("/var/lib/nvidia-gpu-remediator/gpus.json", json.dumps({"version": 1, **fields}))

    def facts(self, **expected):
        return look(Settings(self.path, Expected(**expected)))

    def report(self, **expected):
        return evaluate(self.facts(**expected))

    def noise(self, **expected):
        """The status of each check that neither passes cleanly nor is skipped."""
        statuses = {v.name: "warn" if v.warning else v.status for v in self.report(**expected).verdicts}
        return {name: status for name, status in statuses.items() if status not in ("pass", "skip")}


def healthy(path):
    """Two L4s, a DKMS driver, the toolkit, a CDI spec, containerd 1.7 and a quiet kernel log."""
    node = Node(path)
    node.gpus()
    node.driver()
    node.toolkit()
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    node.containerd(case("containerd/v2-ok.toml"))
    node.log("Linux version " + KERNEL)
    return node


def _zstd():
    try:
        from compression import zstd
    except ImportError:
        from backports import zstd
    return zstd
