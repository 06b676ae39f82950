"""Reads why a build of the module failed, from the log of DKMS, akmods or the .run installer."""

import os
import re
from dataclasses import replace
from typing import Literal

from exporter.host import system
from exporter.host.facts import DkmsModule
from exporter.host.facts.boot import BuildProblem, FailedBuild
from exporter.host.root import MIB, Root

INSTALLER_LOG = "/var/log/nvidia-installer.log"

_LIMIT = 64 * MIB
_LONGEST_LINE = 4096  # a verbose log has compiler command lines, which never say what went wrong
_LONGEST_QUOTE = 200
_ROOM_TO_BUILD = 1024 * MIB
_SAME_MOMENT = 5  # seconds
_TOOLS = ("cc", "gcc", "g++", "clang", "ld", "make")

_TOOL = r"(?P<tool>[\w+.-]{1,40})"
# The first problem in this order that any line shows is the cause. The later ones are often its consequences.
_PROBLEMS: dict[BuildProblem, str] = {
    "disk": r"No space left on device|Disk quota exceeded",
    "memory": r"Killed signal terminated program|internal compiler error: Killed|virtual memory exhausted",
    "compiler": (
        r"error: (?:unrecognized command.line option|unknown argument|incompatible gcc/plugin versions)"
        r"|Failed CC version check|Compiler version check failed|You are building kernel with non-retpoline compiler"
    ),
    "realtime": r"Failed PREEMPT_RT sanity check",
    "headers": (
        r"^ERROR: Kernel configuration is invalid"
        r"|Unable to (?:determine the target kernel version|find the kernel source)"
        r"|No rule to make target .modules.\."
        r"|(?:/build|generated/\S+\.h|scripts/basic/fixdep): (?:No such file|not found)"
    ),
    "signing": r"^sign-file: |SSL error:|Failed to sign",
    "kernel": (
        r"error: (?:implicit declaration|too (?:few|many) arguments|conflicting types|unknown type name|redefinition of"
        r"|.*(?:has no member named|incompatible (?:pointer )?type|undeclared|read-only member|\.h: No such file))"
        r"|modpost: .*(?:GPL-only symbol|undefined!)"
    ),
    "tool": rf"(?:^|[ /]){_TOOL}: (?:[Cc]ommand )?not found$|^make(?:\[\d+\])?: (?P<run>[\w+.-]{{1,40}}): No such file",
    "other": (
        r"\b(?:error|ERROR|FATAL)\b:|\*\*\* .*Stop\.$|version `GLIBC\S+ not found"
        r"|error while loading shared libraries|Exec format error"
    ),
}
# The build goes on without these, so their absence explains nothing.
_OPTIONAL_TOOLS = ("pahole", "git", "which", "hostname", "whoami", "rustc", "bindgen", "dpkg-architecture")
_WORTH_READING = re.compile(
    rb"(?i)error|fatal|fail|found|no such|no space|no rule|quota|exhausted|unable|sign-file|retpoline|\*\*\*"
    rb"|built by|are using|exit code|make\.log for|is now complete"
)
_DECORATION = re.compile(r"^\d{4}/\d\d/\d\d [\d:]{8} akmods\w*: |\x1b\[[0-9;]*[mK]")  # a prefix, or gcc's colours
_KERNEL = re.compile(r"^DKMS .*make\.log for \S+ for kernel (\S+)")
_AKMODS_LOG = re.compile(r"/(\d[\d.]+)-[^/]*-for-([^/]+)\.failed\.log$")
_COMPILER = re.compile(r"^(The kernel was built by|You are using): +(.*?)(\d+)\.\d+\.\d+(?!\S)(?![^(]*\))")
_ENDED_BADLY = re.compile(
    r"^g?make(?:\[\d+\])?: \*\*\* (?!.*(?:Interrupt|Terminated|Hangup|Waiting))|^# exit code: [1-9]"
)
_INTERRUPTED = re.compile(r"^g?make(?:\[\d+\])?: \*\*\* .*(?:Interrupt|Terminated|Hangup)$")


def read(root: Root, dkms: tuple[DkmsModule, ...]) -> tuple[FailedBuild, ...]:
    """Return the failed builds that have left a log. DKMS moves its log away when a build succeeds."""
    found = []
    for module in dkms:
        tree = f"/var/lib/dkms/{module.name}/{module.version}"
        if build := root.parsed(f"{tree}/build/make.log", _parse_dkms):
            changed = _inputs_changed(root, build, f"{tree}/source")
            found.append(replace(build, version=module.version, inputs_changed=changed))
    for path in root.glob("/var/cache/akmods/nvidia*/*.failed.log"):
        if (name := _AKMODS_LOG.search(path)) and (build := root.parsed(path, _parse_akmods)):
            found.append(replace(build, version=name[1], kernel=name[2]))
    if not found and (build := root.parsed(INSTALLER_LOG, _parse_installer)):
        found.append(build)
    return tuple(found)


def free_bytes(root: Root, path: str) -> int:
    """Return the room that root has on the file system of a path."""
    found = os.statvfs(root.locate(path))
    return found.f_bfree * found.f_frsize


def _parse_dkms(root: Root, path: str) -> FailedBuild | None:
    lines = _telling_lines(root, path)
    build = _diagnose("dkms", path, lines)
    if any(map(_INTERRUPTED.match, lines)):
        return None
    # A full disk can cut the log short. Otherwise a log without make's last word is of a build that still runs.
    return build if build and (build.problem == "disk" or any(map(_ENDED_BADLY.match, lines))) else None


def _parse_akmods(root: Root, path: str) -> FailedBuild | None:
    return _diagnose("akmods", path, _telling_lines(root, path))


def _parse_installer(root: Root, path: str) -> FailedBuild | None:
    lines = _telling_lines(root, path)
    if any("is now complete" in line for line in lines) or not any(line.startswith("ERROR: ") for line in lines):
        return None
    return _diagnose("installer", path, lines)


def _telling_lines(root: Root, path: str) -> list[str]:
    found = []
    for raw in root.lines(path, _LIMIT):
        if len(raw) < _LONGEST_LINE and _WORTH_READING.search(raw):
            line = _DECORATION.sub("", raw.decode("utf-8-sig", "replace")).strip()
            if not line.startswith("echo "):  # a verbose log shows the command that would print an error
                found.append(line)
    # The first errors are the cause, and the last lines say how the build ended.
    return found if len(found) < 4000 else [*found[:3000], *found[-1000:]]


def _diagnose(builder: Literal["dkms", "akmods", "installer"], path: str, lines: list[str]) -> FailedBuild | None:
    kernel = next((match[1] for match in map(_KERNEL.match, lines) if match), "")
    compilers = {match[1]: _compiler(match[2], match[3]) for match in map(_COMPILER.match, lines) if match}
    build = FailedBuild(
        builder,
        path,
        "other",
        "",
        kernel=kernel,
        kernel_compiler=compilers.get("The kernel was built by", ""),
        used_compiler=compilers.get("You are using", ""),
    )
    for problem, pattern in _PROBLEMS.items():
        for match in filter(None, map(re.compile(pattern).search, lines)):
            tool = match["tool"] or match["run"] if problem == "tool" else ""
            if tool not in _OPTIONAL_TOOLS:
                return replace(build, problem=problem, line=_shortened(match.string), tool=tool)
    last_word = next(filter(_ENDED_BADLY.match, lines), "")
    return replace(build, line=_shortened(last_word)) if last_word else None


def _compiler(name: str, major: str) -> str:
    return f"{'clang' if 'clang' in name else 'gcc'} {major}"


def _shortened(line: str) -> str:
    return re.sub(r"/var/lib/dkms/\S+?/build/", "", line)[:_LONGEST_QUOTE]


def _inputs_changed(root: Root, build: FailedBuild, source: str) -> bool:
    """Return whether the disk has room again, or the tools, the headers or the source are newer than the log."""
    if build.problem == "disk":
        return free_bytes(root, build.log) > _ROOM_TO_BUILD
    programs = [system.program(root, name) for name in (*_TOOLS, build.tool) if name]
    headers = f"/lib/modules/{build.kernel}/build"
    inputs = [
        *filter(None, programs),
        *root.glob("/usr/bin/gcc-[0-9]*"),
        *(f"/etc/alternatives/{name}" for name in _TOOLS),
        *(headers, f"{headers}/Makefile", f"{headers}/Module.symvers"),
        *(source, f"{source}/dkms.conf"),
        *root.glob("/etc/dkms/*.conf"),
        *root.glob("/etc/dkms/framework.conf.d/*.conf"),
    ]
    failed_at = _changed_at(root, build.log)
    return any(_changed_at(root, path) > failed_at + _SAME_MOMENT for path in inputs)


def _changed_at(root: Root, path: str) -> float:
    """Return when a file or the link to it last changed. A package brings its own mtime, so ctime counts too."""
    found = filter(None, (root.stat(path), root.stat(path, follow=False)))
    return max((max(each.st_mtime, each.st_ctime) for each in found), default=0)
