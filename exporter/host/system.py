"""The operating system: which it is, and how long it has been up."""

from typing import Literal

from exporter.host.facts import System
from exporter.host.root import Root, UnreadableError

OPERATOR = "the GPU Operator"
OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
PROGRAM_DIRECTORIES = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")

_BOOT_SECONDS = 300
_FAMILIES: dict[str, Literal["debian", "rhel", "suse"]] = {
    "debian": "debian",
    "ubuntu": "debian",
    "rhel": "rhel",
    "centos": "rhel",
    "fedora": "rhel",
    "rocky": "rhel",
    "almalinux": "rhel",
    "suse": "suse",
    "sles": "suse",
    "opensuse-leap": "suse",
}
_IMMUTABLE = {
    "cos": "Container-Optimized OS",
    "bottlerocket": "Bottlerocket",
    "talos": "Talos",
    "flatcar": "Flatcar",
    "rhcos": "Red Hat CoreOS",
    "nixos": "NixOS",
    "sle-micro": "SUSE Linux Micro",
    "sl-micro": "SUSE Linux Micro",
    "opensuse-microos": "openSUSE MicroOS",
    "ubuntu-core": "Ubuntu Core",
}


def read(root: Root) -> System:
    release = assignments(root.text("/etc/os-release") or root.text("/usr/lib/os-release"))
    name = release.get("ID", "").lower()
    families = [_FAMILIES[like] for like in (name, *release.get("ID_LIKE", "").lower().split()) if like in _FAMILIES]
    immutable = _IMMUTABLE.get(name, "an ostree image" if root.exists("/run/ostree-booted") else "")
    virtual = root.remember("virtual", None, lambda: _is_virtual(root))
    return System(name, release.get("VERSION_ID", ""), families[0] if families else "", immutable, virtual)


def just_booted(root: Root) -> bool:
    return uptime(root) < _BOOT_SECONDS


def uptime(root: Root) -> float:
    """Return the seconds since the boot, or infinity if this root does not tell."""
    try:
        return float(root.text("/proc/uptime").split()[0])
    except (UnreadableError, ValueError, IndexError):
        return float("inf")


def boot_id(root: Root) -> str:
    try:
        return root.text("/proc/sys/kernel/random/boot_id")
    except UnreadableError:
        return ""


def program(root: Root, name: str) -> str:
    """Where a service would find the program, or ""."""
    return root.first(*(f"{directory}/{name}" for directory in PROGRAM_DIRECTORIES))


def assignments(text: str) -> dict[str, str]:
    """The NAME=value lines of a file such as os-release or grubenv."""
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {name.strip(): value.strip().strip("\"'") for name, equals, value in pairs if equals and name[:1] != "#"}


def _is_virtual(root: Root) -> bool:
    try:
        with root.open("/proc/cpuinfo") as file:
            return b"hypervisor" in file.read(8192).split()
    except UnreadableError:
        return False
