"""Reads the settings that decide whether a module loads: modprobe.d, modules-load.d and the kernel command line."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from exporter.host.facts.boot import ModuleRule
from exporter.host.root import Root

COMMAND_LINE = "the kernel command line"
# The modules that serve compute jobs. nvidia-drm and nvidia-modeset serve only displays.
COMPANIONS = ("nvidia_peermem", "nv_peer_mem", "nvidia_fs", "gdrdrv")
_MODULES = ("nvidia", "nvidia_uvm", *COMPANIONS)
_TOPS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")  # a file hides those of its name further on
_DO_NOTHING = ("false", "true", "exit", ":")
_EXCLUSIONS = ("NVreg_ExcludedGpus=", "NVreg_GpuBlacklist=")

_Line = tuple[str, ...]


def rules(root: Root, booted: float | None) -> tuple[ModuleRule, ...]:
    """Return what keeps each of NVIDIA's modules from loading. `booted` is the time of the boot."""
    found = list(_from_the_kernel(root))
    with_a_command: set[str] = set()
    for path, (verb, name, *rest) in _directives(root):
        pattern = _underscored(name)
        for module in _MODULES:
            if verb == "blacklist" and module == pattern:
                found.append(ModuleRule(module, "blacklist", path, f"blacklist {name}", _is_new(root, path, booted)))
            if not rest or not fnmatchcase(module, pattern):
                continue
            text = f"{verb} {name} {rest[0].strip()}"
            if verb == "alias" and rest[0].strip() in ("off", "null"):
                found.append(ModuleRule(module, "alias", path, text, _is_new(root, path, booted)))
            if verb == "install" and module not in with_a_command:  # only a module's first command counts
                with_a_command.add(module)
                if _loads_nothing(rest):
                    found.append(ModuleRule(module, "install", path, text, _is_new(root, path, booted)))
    return tuple(found)


def gpu_exclusion(root: Root) -> str:
    """Return the file that tells the driver to leave some GPUs alone, or ""."""
    for path, (verb, name, *options) in _directives(root):
        if verb == "options" and name.startswith("nvidia") and any(word.startswith(_EXCLUSIONS) for word in options):
            return path
    return ""


def loaded_at_boot(root: Root) -> dict[str, str]:
    """Return the modules that systemd is told to load at boot, each with the file that says so."""
    found: dict[str, str] = {}
    for path in _files(root, "modules-load.d"):
        for words in root.parsed(path, _parse) or ():
            found.setdefault(_underscored(words[0]), root.resolve(path))  # Debian links one of them to /etc/modules
    return found


def _from_the_kernel(root: Root) -> Iterator[ModuleRule]:
    for word in root.text("/proc/cmdline").replace('"', "").split():
        key, _, names = _underscored(word).partition("=")
        for module in filter(_MODULES.__contains__, names.split(",")):
            if key == "module_blacklist":
                yield ModuleRule(module, "kernel", COMMAND_LINE, f"{key}={module}")
            elif key == "modprobe.blacklist":
                yield ModuleRule(module, "blacklist", COMMAND_LINE, f"{key}={module}")
    if root.text("/proc/sys/kernel/modules_disabled") == "1":
        for module in _MODULES:
            yield ModuleRule(module, "kernel", "sysctl", "kernel.modules_disabled=1")


def _directives(root: Root) -> Iterator[tuple[str, _Line]]:
    for path in _files(root, "modprobe.d"):
        for words in root.parsed(path, _parse) or ():
            if len(words) > 1:
                yield path, words


def _files(root: Root, directory: str) -> list[str]:
    """Return the files that count, in the order in which kmod and systemd read them."""
    by_name: dict[str, str] = {}
    for top in _TOPS:
        for name in root.names(f"{top}/{directory}"):
            if name.endswith(".conf") and not name.startswith("."):
                by_name.setdefault(name, f"{top}/{directory}/{name}")
    paths = (by_name[name] for name in sorted(by_name))
    return [path for path in paths if root.resolve(path) != "/dev/null"]


def _parse(root: Root, path: str) -> tuple[_Line, ...]:
    """Split a file into words. A carriage return or a byte order mark stays part of its word, as it does for kmod."""
    if root.locate(path).is_dir():
        return ()
    text = (root.read(path) or b"").decode(errors="replace").replace("\\\n", "")
    if posixpath.dirname(path).endswith("modules-load.d"):
        text = text.replace("\r", "\n")  # systemd takes any line end
    lines = (tuple(re.findall(r"[^ \t]+", line)) for line in text.split("\n"))
    return tuple(words for words in lines if words and not words[0].startswith(("#", ";")))


def _loads_nothing(command: list[str]) -> bool:
    if any("modprobe" in word or "insmod" in word for word in command):
        return False
    return posixpath.basename(command[0].rstrip(";\r")) in _DO_NOTHING


def _is_new(root: Root, path: str, booted: float | None) -> bool:
    found = root.stat(path)
    return found is not None and (booted is None or found.st_mtime > booted)


def _underscored(name: str) -> str:
    return name.replace("-", "_")
