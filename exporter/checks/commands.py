"""The commands that a verdict suggests, in each distribution's own words.

Those that are given as argument lists are the very ones that the planner puts into its steps.
"""

import re
import shlex
from collections.abc import Iterable

from exporter.host import fabric, paths, versions
from exporter.host.facts import Facts, Kernel, Package, maybe

SIGN_MODULE = "Sign the module and enrol the key (mokutil --import), or install your distribution's signed module."
CREATE_DEV_CHAR_LINKS = ("nvidia-ctk", "system", "create-dev-char-symlinks", "--create-all")
REBOOT = ("systemctl", "reboot")
LOAD = ("modprobe", "--all", "nvidia", "nvidia-uvm")
RELOAD = f"modprobe --remove nvidia_drm nvidia_modeset nvidia_uvm nvidia && {shlex.join(LOAD)}"
RESET = ("nvidia-smi", "--gpu-reset")
BUS_RESET = ("nvidia-smi", "-r", "bus")  # older than branch 615, which is the first to ask for a bus reset
ACKNOWLEDGE = "nvidia-gpu-remediator ack"

_INSTALL = {"debian": "apt-get install", "rhel": "dnf install", "suse": "zypper install"}
_REINSTALL = {"debian": "apt-get install --reinstall", "rhel": "dnf reinstall", "suse": "zypper install --force"}
_HEADERS = {"debian": "linux-headers-{}", "rhel": "kernel-devel-uname-r = {}", "suse": "kernel-default-devel"}
_INITRAMFS = {"debian": "update-initramfs -u -k all"}
# The packages that hold libcuda, libnvidia-ml or the module, as Debian, Ubuntu, NVIDIA and SUSE name them.
# Ubuntu's nvidia-headless-no-dkms holds none of them.
_DRIVER_PACKAGE = re.compile(
    r"libcuda1|libnvidia-(tesla-(\d+-)?)?(cuda1|ml1?)|libnvidia-compute(-\d+(-server)?)?|nvidia-driver-(cuda-libs|NVML)"
    r"|nvidia-compute-G\d+|nvidia-(.*-)?(?<!-no-)dkms(-.*)?|kmod-nvidia.*|nvidia-.*-kmp-(?!meta).*"
)
_UBUNTU_PREBUILT = re.compile(r"(linux-modules-nvidia-\d+(?:-server)?(?:-open)?)-\d+\.\d+\..*")


def generate_cdi(spec: str) -> tuple[str, ...]:
    return ("nvidia-ctk", "cdi", "generate", f"--output={spec}")


def build_command(name: str, version: str, release: str) -> tuple[str, ...]:
    """Without --force, DKMS skips a module that it believes to be installed."""
    return ("dkms", "install", "--force", f"{name}/{version}", "-k", release)


def driver_packages(facts: Facts) -> list[Package]:
    packages = maybe(facts.packages)
    return [package for package in (packages.installed if packages else ()) if _DRIVER_PACKAGE.fullmatch(package.name)]


def install(facts: Facts, names: Iterable[str]) -> str:
    command = _INSTALL.get(_family(facts))
    return f"{command} {shlex.join(names)}" if command else f"Install {', '.join(names)}."


def pinned(facts: Facts, name: str, version: str) -> str:
    return f"{name}{'-' if _family(facts) == 'rhel' else '='}{version}"


def reinstall(facts: Facts, packages: Iterable[Package]) -> str:
    names = [pinned(facts, package.name, package.full_version) for package in packages]
    command = _REINSTALL.get(_family(facts))
    return f"{command} {shlex.join(names)}" if command else f"Reinstall {', '.join(names)}."


def reinstall_driver(facts: Facts) -> str:
    libraries, packages = maybe(facts.libraries), driver_packages(facts)
    if libraries and libraries.runfile:
        return "Run the driver's .run installer again."
    if len({versions.numbers(package.version) for package in packages}) > 1:  # SUSE's modules add their kernel's
        found = ", ".join(f"{package.name} {package.version}" for package in packages)
        return f"Bring the driver's packages to one version ({found})."
    return reinstall(facts, packages) if packages else "Install the NVIDIA driver."


def restore_module(facts: Facts, kernel: Kernel) -> str:
    libraries = maybe(facts.libraries)
    if maybe(facts.dkms):
        return _build_module(facts, kernel)
    if libraries and not (libraries.found or libraries.runfile or driver_packages(facts)):
        return reinstall_driver(facts)
    return prebuilt_module(facts, kernel)


def _build_module(facts: Facts, kernel: Kernel) -> str:
    libraries = maybe(facts.libraries)
    wanted = libraries.version if libraries else ""
    usable = [module for module in maybe(facts.dkms) or () if module.has_source and wanted in ("", module.version)]
    if not usable:
        return reinstall_driver(facts)
    module = max(usable, key=lambda module: versions.sort_key(module.version))
    build = shlex.join(build_command(module.name, module.version, kernel.release))
    headers = _HEADERS.get(_family(facts))
    return build if kernel.headers or not headers else f"{install(facts, [headers.format(kernel.release)])} && {build}"


def prebuilt_module(facts: Facts, kernel: Kernel) -> str:
    libraries = maybe(facts.libraries)
    if libraries and libraries.runfile:
        return f"Run the driver's .run installer again, with --dkms --kernel-name={kernel.release}."
    packages = maybe(facts.packages)
    installed = packages.installed if packages else ()
    if series := [match[1] for package in installed if (match := _UBUNTU_PREBUILT.fullmatch(package.name))]:
        name = f"{max(series, key=versions.sort_key)}-{kernel.release}"
        present = [package for package in installed if package.name == name]
        return reinstall(facts, present) if present else install(facts, [name])
    modules = [package for package in driver_packages(facts) if re.search("dkms|kmod|kmp", package.name)]
    if modules and kernel == facts.kernel:  # they had a module for the kernel that runs
        return reinstall(facts, modules)
    return f"Install the driver's prebuilt module for {kernel.release}, or its DKMS package."


def fabric_manager(facts: Facts, version: str) -> str:
    """A command only where an installed package tells the name, which differs by repository and by branch."""
    packages = maybe(facts.packages)
    for package in packages.installed if packages else ():
        if not fabric.PACKAGE.fullmatch(package.name):
            continue
        if package.version == version:
            return reinstall(facts, [package])
        if _family(facts) == "debian" and versions.numbers(package.version)[:1] == versions.numbers(version)[:1]:
            return f"apt-get install --allow-downgrades {shlex.quote(f'{package.name}={version}-*')}"
    return f"Install Fabric Manager {version}".strip() + "."


def then(first: str, command: str) -> str:
    """`first` is a command, or a sentence with its full stop."""
    return f"{first} Then run: {command}" if first.endswith(".") else f"{first} && {command}"


def blacklist_nouveau(facts: Facts) -> str:
    initramfs = _INITRAMFS.get(_family(facts), "dracut --force --regenerate-all")
    return f"echo 'blacklist nouveau' >/etc/modprobe.d/blacklist-nouveau.conf && {initramfs} && systemctl reboot"


def blacklist_lines(modules: Iterable[str]) -> list[str]:
    """Return modprobe's lines against these modules. nova's display module would bring its core back."""
    names = list(modules)
    if "nova_core" in names:
        names += ["nova", "nova_drm"]
    return [f"blacklist {name}" for name in names]


def blacklist(facts: Facts, modules: Iterable[str]) -> str:
    """Return the commands that keep nouveau and these other modules from loading, and reboot."""
    lines = blacklist_lines(name for name in modules if name != "nouveau")
    if not lines:
        return blacklist_nouveau(facts)
    return f"printf '%s\\n' {shlex.join(lines)} >>{paths.RIVALS_BLACKLIST} && {blacklist_nouveau(facts)}"


def _family(facts: Facts) -> str:
    system = maybe(facts.system)
    return system.family if system else ""
