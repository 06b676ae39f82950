"""Builds the guest's disks: Debian with its cloud kernel, GRUB, the stand-in driver and the tests' own Python.

The disks hold none of the project's code, so they stay in the lab's cache while that changes. They are made inside a
lab host from that host's own files, with no loop device.
"""

import importlib.metadata
import sys
import sysconfig
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from tests.lab import process
from tests.lab.cache import PROJECT, cached
from tests.lab.host import Host
from tests.lab.roots import SYSTEMD, debian_root

DRIVER, NEWER_DRIVER = "550.127.08", "550.163.01"
DRIVERS = "/opt/drivers"  # DRIVERS/VERSION is a tree to copy over /, as that version's packages would install it
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
VENV, CHECKOUT = "/opt/venv", "/opt/checkout"
BOOT_GREETING = "The guest has started."  # each boot writes this to the serial console

_STANDINS = Path(__file__).with_name("standins")
_GUEST_PACKAGES = (*SYSTEMD, "udev", "kmod", "linux-image-cloud-amd64", "tiny-initramfs", "grub2-common")
_BUILD_PACKAGES = ("make", "linux-headers-cloud-amd64", "grub-pc-bin", "e2fsprogs")
_QEMU_PACKAGES = ("qemu-system-x86", "qemu-guest-agent")
_NOT_FOR_THE_GUEST = ("/usr/src", "/usr/lib/gcc", "/usr/share/qemu", "/var/lib/apt/lists", "/var/cache/apt")
_MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
    getty.target ldconfig.service
"""
_KERNEL_OPTIONS = "console=ttyS0 quiet rw mitigations=off"
_GRUB_SETTINGS = f"""\
GRUB_DEFAULT=saved
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_DISABLE_LINUX_UUID=true
GRUB_CMDLINE_LINUX="{_KERNEL_OPTIONS}"
"""


def root():
    """Return the root that the guest is made from, and that qemu runs in."""
    return debian_root(*_GUEST_PACKAGES, *_BUILD_PACKAGES, *_QEMU_PACKAGES)


def disks():
    """Return a directory with boot.img, which holds GRUB's first stages, and root.img."""
    sources = [path.read_bytes() for path in (Path(__file__), *sorted(_STANDINS.iterdir()))]
    versions = sorted((name, library.version) for name, library in _libraries().items())
    return cached("vm-disks", (root(), sources, sys.base_prefix, sys.version, versions), _build)


def copy_out(host, paths, directory):
    process.run("cp", "--sparse=always", *(host.root / path.lstrip("/") for path in paths), directory)


def _build(directory):
    with Host(root(), name="vm") as host:
        kernel = host.run("ls", "/lib/modules").stdout.strip()
        for version in (DRIVER, NEWER_DRIVER):
            _build_driver(host, kernel, version)
        _install_driver(host, kernel)
        _install_python(host)
        _make_bootable(host, kernel)
        _write_images(host)
        copy_out(host, ["/run/boot.img", "/run/root.img"], directory)


def _build_driver(host, kernel, version):
    build, tree = f"/run/build-{version}", f"{DRIVERS}/{version}"
    host.run("cp", "--recursive", _STANDINS, build)
    host.run("make", "-C", f"/lib/modules/{kernel}/build", f"M={build}", f"DRIVER_VERSION={version}", "modules")
    for module in ("disguise.ko", "nvidia.ko", "nvidia-uvm.ko"):
        host.run("strip", "--strip-debug", f"{build}/{module}")
        host.run(
            "install", "-D", "--mode=644", f"{build}/{module}", f"{tree}/usr/lib/modules/{kernel}/updates/{module}"
        )
    for library in ("libcuda", "libnvidia-ml"):
        host.write(f"{tree}{LIBRARIES}/{library}.so.{version}", b"\x7fELF\x02")
        host.run("ln", "--symbolic", f"{library}.so.{version}", f"{tree}{LIBRARIES}/{library}.so.1")


def _install_driver(host, kernel):
    host.run("cp", "--archive", f"{DRIVERS}/{DRIVER}/.", "/")
    host.run("install", _STANDINS / "nvidia-smi", "/usr/bin")
    host.run("depmod", kernel)
    # The device must read as a GPU before the driver looks for one.
    host.write("/etc/modprobe.d/nvidia.conf", "softdep nvidia pre: disguise\n")
    host.write("/etc/modules-load.d/nvidia.conf", "nvidia\nnvidia-uvm\n")
    host.write("/etc/tmpfiles.d/nvidia.conf", "c /dev/nvidia0 666 - - - 195:0\nc /dev/nvidiactl 666 - - - 195:255\n")


def _project():
    return tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


def _libraries():
    """Return the installed distributions that the project needs in order to run, by name."""
    found = {}
    wanted = list(_project()["dependencies"])
    while wanted:
        requirement = Requirement(wanted.pop())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        library = importlib.metadata.distribution(requirement.name)
        if library.name not in found:
            found[library.name] = library
            wanted += library.requires or []
    return found


def _install_python(host):
    """Make a virtual environment with the project's libraries and commands. It takes the project from CHECKOUT."""
    host.run(sys.executable, "-m", "venv", "--without-pip", VENV)
    site_packages = sysconfig.get_path("purelib", "venv", {"base": VENV})
    for library in _libraries().values():
        names = {file.parts[0] for file in library.files} - {"..", "__pycache__"}
        host.run("cp", "--archive", *map(library.locate_file, names), site_packages)
    host.run(sys.executable, "-m", "compileall", "-q", site_packages)
    host.write(f"{site_packages}/checkout.pth", f"{CHECKOUT}\n")
    for command, target in _project()["scripts"].items():
        module, function = target.split(":")
        program = f"from {module} import {function}\nraise SystemExit({function}())\n"
        host.write(f"/usr/local/bin/{command}", f"#!{VENV}/bin/python\n{program}", mode=0o755)


def _make_bootable(host, kernel):
    host.run("systemctl", "mask", *_MASKED_UNITS.split())
    host.write("/etc/tmpfiles.d/tmp.conf", "")  # A boot must not empty /tmp, where the tests' Python may lie.
    host.write("/etc/tmpfiles.d/greeting.conf", f"w! /dev/console - - - - {BOOT_GREETING}\n")
    initrd = f"/boot/initrd.img-{kernel}"
    host.run("mktirfs", "-o", initrd, "-m", "no", "-M", "no", "--include-modules=virtio_pci,virtio_blk", kernel)
    host.write("/etc/default/grub", _GRUB_SETTINGS)
    # This serves for the first boot alone. grub-mkconfig needs a real disk, so the guest runs it.
    first_boot = f"linux /boot/vmlinuz-{kernel} root=/dev/vda {_KERNEL_OPTIONS}\ninitrd {initrd}\nboot\n"
    host.write("/boot/grub/grub.cfg", first_boot)
    host.run("cp", "--recursive", "/usr/lib/grub/i386-pc", "/boot/grub")
    host.run("grub-editenv", "/boot/grub/grubenv", "create")


def _write_images(host):
    host.run("grub-mkimage", "-O", "i386-pc", "-p", "(hd1)/boot/grub", "-o", "/run/core.img", "biosdisk", "ext2")
    host.run("sh", "-c", "cat /usr/lib/grub/i386-pc/boot.img /run/core.img >/run/boot.img")
    host.run("truncate", "--size=1M", "/run/boot.img")

    # A plain bind mount shows the host's own files, without /proc, /run and the shared directories.
    host.run("rm", "--recursive", "--force", *_NOT_FOR_THE_GUEST)
    host.run("mkdir", "/run/guest")
    host.run("mount", "--bind", "--make-private", "/", "/run/guest")
    if sys.base_prefix != "/usr":
        host.run("cp", "--archive", f"{sys.base_prefix}/.", f"/run/guest{sys.base_prefix}")
        stdlib = f"/run/guest{sysconfig.get_path('stdlib')}"
        host.run("rm", "--recursive", "--force", f"{stdlib}/site-packages", f"{stdlib}/test")
    host.run("mke2fs", "-q", "-t", "ext4", "-d", "/run/guest", "/run/root.img", "4G")
