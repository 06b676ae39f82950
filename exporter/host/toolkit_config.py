"""Reads the toolkit's own config.toml, and looks for what its settings point at."""

import re
import tomllib
from dataclasses import replace
from typing import Any

from exporter.host.facts import attempt
from exporter.host.facts.toolkit import CLI, CTK, HOOK, RUNTIME, ConfiguredPath, ToolkitConfig
from exporter.host.paths import TOOLKIT_CONFIG
from exporter.host.root import MIB, Root
from exporter.host.system import program
from exporter.host.toml import table

# The toolkit refuses the whole file if one of these has another type.
_TYPES: dict[tuple[str, ...], dict[str, type]] = {
    (): {
        "disable-require": bool,
        "accept-nvidia-visible-devices-as-volume-mounts": bool,
        "accept-nvidia-visible-devices-envvar-when-unprivileged": bool,
    },
    (CLI,): {"root": str, "path": str, "ldconfig": str, "no-cgroups": bool, "load-kmods": bool, "environment": list},
    (RUNTIME,): {"mode": str, "runtimes": list},
    (HOOK,): {"path": str},
    (CTK,): {"path": str},
}
_TYPE_NAMES = {bool: "true or false, without quotes", str: "a string", list: "a list"}
_KEY_AFTER_TABLE = re.compile(r"^([ \t]*\[[\w.-]+\])(?=[ \t]*\w)", re.M)
_CSV_DIRECTORY = "/etc/nvidia-container-runtime/host-files-for-container.d"
_SIGNS_OF_A_DRIVER = (
    "etc/ld.so.cache",
    "libnvidia-ml.so.*",
    "lib*/libnvidia-ml.so.*",
    "usr/lib*/libnvidia-ml.so.*",
    "usr/lib/*-linux-gnu/libnvidia-ml.so.*",
)
# These bring a runc of their own, and put it on their containerd's PATH.
_BUNDLED_RUNC = ("/var/lib/rancher", "/var/snap/microk8s", "/var/snap/docker", "/var/lib/k0s", "/run/k3s")
_SIGNS_OF_ROOTLESS = (
    "/run/user/*/docker.sock",
    "/run/user/*/containerd-rootless",
    "/run/user/*/libpod",
    "/home/*/.config/systemd/user/docker.service",
    "/home/*/.local/share/docker",
    "/home/*/.local/share/containers/storage",
)


def read(root: Root) -> ToolkitConfig:
    """Return the config. Without the file, the toolkit uses its defaults, and so does this."""
    document = root.parsed(TOOLKIT_CONFIG, _parse) or {}
    if isinstance(document, str):
        return ToolkitConfig(invalid=document)
    cli, runtime = table(document, CLI), table(document, RUNTIME)
    cdi, csv = table(runtime, "modes", "cdi"), table(runtime, "modes", "csv")
    driver_root = cli.get("root") or "/"
    csv_directory = str(csv.get("mount-spec-path") or _CSV_DIRECTORY)
    config = ToolkitConfig(
        mode=runtime.get("mode", "auto"),
        usual_specs=_reads_usual_specs(cdi),
        programs=tuple(filter(None, (_program(root, document, name) for name in (CLI, HOOK, CTK)))),
        ldconfig=_ldconfig(root, cli.get("ldconfig", "")),
        ldconfig_from_container=table(document, "features").get("allow-ldconfig-from-container") is True,
        runtimes=_runtimes(root, runtime.get("runtimes")),
        empty_root="" if _has_driver(root, driver_root) else driver_root,
        csv_directory=csv_directory,
        has_csv_files=any(name.endswith(".csv") for name in root.names(csv_directory)),
        tegra=root.exists("/etc/nv_tegra_release") or root.text("/sys/devices/soc0/family").lower() == "tegra",
        no_cgroups=cli.get("no-cgroups", False),
        unprivileged=_is_unprivileged_container(root),
        in_container=bool(root.first("/run/systemd/container", "/.dockerenv", "/run/.containerenv", "/dev/lxd")),
    )
    # Home directories can be slow, so they are read only if the answer matters.
    if config.no_cgroups:
        return replace(config, rootless=attempt(lambda: _has_rootless_users(root)))
    return replace(config, serves_rootless_docker=attempt(lambda: _serves_rootless_docker(root)))


def _parse(root: Root, path: str) -> dict[str, Any] | str:
    """Return the document, or else why the toolkit refuses it. The parser's own message would quote the file."""
    text = (root.read(path, MIB // 2) or b"").decode("utf-8-sig", "replace")
    # The toolkit's parser also takes a lone carriage return as a line end, and a key on its table's line.
    text = _KEY_AFTER_TABLE.sub(r"\1\n", re.sub(r"\r\n?", "\n", text))
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"\(at (line \d+), column \d+\)$", str(error))
        return f"it is not valid TOML ({line[1]})" if line else "it is not valid TOML"
    for keys, types in _TYPES.items():
        for name, value in table(document, *keys).items():
            if name in types and not isinstance(value, types[name]):
                return f"{'.'.join([*keys, name])} must be {_TYPE_NAMES[types[name]]}"
    return document


def _reads_usual_specs(cdi: dict[str, Any]) -> bool:
    directories = cdi.get("spec-dirs", [])
    if not isinstance(directories, list) or cdi.get("default-kind", "nvidia.com/gpu") != "nvidia.com/gpu":
        return False
    return all(directory in ("/etc/cdi", "/var/run/cdi", "/run/cdi") for directory in directories)


def _program(root: Root, document: dict[str, Any], name: str) -> ConfiguredPath | None:
    """Each of three programs has a table of its own name. A path that is not absolute falls back on the usual place."""
    path = table(document, name).get("path", "")
    if not path.startswith("/") or root.exists(path):
        return None
    return ConfiguredPath(name, path, exists=False, usual=program(root, name))


def _ldconfig(root: Root, value: str) -> ConfiguredPath | None:
    if not value:
        return None
    path = value.removeprefix("@")
    usual = root.first("/sbin/ldconfig.real", "/sbin/ldconfig", "/usr/sbin/ldconfig.real", "/usr/sbin/ldconfig")
    plain = path.removesuffix(".real")
    twin = root.first(plain, f"{plain}.real")
    return ConfiguredPath(CLI, value, root.exists(path), usual and f"@{usual}", has_twin=bool(twin))


def _runtimes(root: Root, value: list[Any] | None) -> ConfiguredPath | None:
    """Return the list of low-level runtimes if none of them is there."""
    if value is None:
        return None
    names = [str(name) for name in value]
    if any(root.exists(name) if "/" in name else program(root, name) for name in names):
        return None
    usual = program(root, "runc") or program(root, "crun")
    if "runc" in names and (not usual or root.first(*_BUNDLED_RUNC)):
        return None  # the engine may have one on a PATH of its own
    return ConfiguredPath(RUNTIME, ", ".join(names), exists=False, usual=usual)


def _has_driver(root: Root, directory: str) -> bool:
    return root.resolve(directory) == "/" or any(root.glob(f"{directory}/{sign}") for sign in _SIGNS_OF_A_DRIVER)


def _is_unprivileged_container(root: Root) -> bool:
    """Return whether the node's root user is an ordinary user to the kernel, as in an unprivileged LXC container."""
    if not root.exists("/run/systemd/container"):
        return False
    ranges = root.text("/proc/1/uid_map").split()
    return bool(ranges) and ranges[:2] != ["0", "0"]


def _has_rootless_users(root: Root) -> bool:
    found = (path for pattern in _SIGNS_OF_ROOTLESS for path in root.glob(pattern))
    return any(not path.startswith("/run/user/0/") for path in found)


def _serves_rootless_docker(root: Root) -> bool:
    if not root.glob("/run/user/*/docker.sock"):
        return False
    return not root.glob("/home/*/.config/nvidia-container-runtime/config.toml")
