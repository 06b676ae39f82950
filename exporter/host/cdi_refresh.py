"""Reads nvidia-cdi-refresh, the toolkit's service that writes the CDI spec at each boot and after a driver change.

Being installed is not enough. It can be disabled or masked, and it skips itself, with success, where the module or
nvidia-smi does not have the name or the place that it expects.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator

from exporter.host import paths, services, system
from exporter.host.facts.toolkit import CdiRefresh
from exporter.host.root import MIB, Root

UNIT, WATCHER = "nvidia-cdi-refresh.service", "nvidia-cdi-refresh.path"
_OUTPUT = "NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"
_DIRECTORIES = ("/lib/systemd/system", "/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system")
_STARTED_AT_BOOT_BY = (
    f"/etc/systemd/system/*.wants/{UNIT}",
    f"/etc/systemd/system/*.requires/{UNIT}",
    f"/usr/lib/systemd/system/multi-user.target.wants/{UNIT}",
    "/usr/lib/udev/rules.d/99-nvidia-cdi-refresh.rules",
)


def read(root: Root) -> CdiRefresh | None:
    """Return None if the service is not installed."""
    if not any(root.stat(f"{directory}/{UNIT}", follow=False) for directory in _DIRECTORIES):
        return None
    file = services.unit_file(root, UNIT)
    if not file:
        return CdiRefresh(obstacle="is masked")
    settings = _settings(root, file)
    return CdiRefresh(
        output=_output(root, settings.get("Environment", [])),
        enabled=any(root.glob(pattern) for pattern in _STARTED_AT_BOOT_BY),
        obstacle=next(_unmet_conditions(root, settings), ""),
    )


def _settings(root: Root, file: str) -> dict[str, list[str]]:
    """Return each setting's values, with the drop-ins applied. An empty value clears those before it."""
    drop_ins = {posixpath.basename(path): path for top in _DIRECTORIES for path in root.glob(f"{top}/{UNIT}.d/*.conf")}
    settings: dict[str, list[str]] = {}
    for path in (file, *(drop_ins[name] for name in sorted(drop_ins))):
        for line in root.text(path).replace("\\\n", " ").splitlines():
            name, _, value = (part.strip() for part in line.partition("="))
            if value:
                settings.setdefault(name, []).append(value)
            else:
                settings.pop(name, None)
    return settings


def _output(root: Root, environment: list[str]) -> str:
    try:
        words = [word for line in environment for word in shlex.split(line)]
    except ValueError:  # systemd ignores such a line too
        words = []
    variables = system.assignments("\n".join([*words, root.text(paths.CDI_REFRESH_SETTINGS)]))
    path = variables.get(_OUTPUT, "")
    return posixpath.normpath(path) if path.startswith("/") else CdiRefresh.output


def _unmet_conditions(root: Root, settings: dict[str, list[str]]) -> Iterator[str]:
    conditions = settings.get("ConditionPathExists", [])
    alternatives = [value[1:] for value in conditions if value.startswith("|/")]
    if alternatives and not root.first(*alternatives):
        yield f"skips itself, since {alternatives[0]} is not there"
    for path in conditions:
        if path.startswith("/") and not root.exists(path):
            yield f"skips itself, since {path} is not there"
    for command in settings.get("ExecCondition", []):
        accepted = set(re.findall(r"nvidia[\w-]*", command))
        if "modules.dep" not in command or not accepted:
            continue
        index = f"/lib/modules/{root.text('/proc/sys/kernel/osrelease')}/modules.dep"
        present = root.parsed(index, _nvidia_modules)
        if present and accepted.isdisjoint(present):  # without any driver, it is right to wait
            yield f"skips itself, since the driver's module is not named {' or '.join(sorted(accepted))}"


def _nvidia_modules(root: Root, path: str) -> frozenset[str]:
    names = re.findall(r"/(nvidia[\w-]*)\.ko", root.text(path, 64 * MIB))
    return frozenset(name for name in names if not name.startswith(("nvidiafb", "nvidia-wmi")))  # the kernel's own
