"""The files on a host that repairs edit. The catalogue lists them by check, and the planners write to them."""

from collections.abc import Callable, Iterable

from exporter.frozen import frozen
from exporter.host.facts import Facts, maybe

NOUVEAU_BLACKLIST = "/etc/modprobe.d/blacklist-nouveau.conf"
RIVALS_BLACKLIST = "/etc/modprobe.d/blacklist-nvidia-conflicts.conf"
IB_UMAD_AUTOLOAD = "/etc/modules-load.d/ib_umad.conf"
DEV_CHAR_RULE = "/etc/udev/rules.d/71-nvidia-dev-char.rules"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
CDI_REFRESH_SETTINGS = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
DRIVER_PIN = "/etc/apt/preferences.d/nvidia-driver-version"
# It sorts before the pin that cuda-keyring brings, and apt takes the first rule that matches.
NVLSM_PIN = "/etc/apt/preferences.d/00-nvidia-cuda-nvlsm-only"
APT_SOURCES = ("/etc/apt/sources.list", "/etc/apt/sources.list.d/*.list", "/etc/apt/sources.list.d/*.sources")
DNF_SOURCES = ("/etc/yum.repos.d/*.repo",)
ZYPPER_SOURCES = ("/etc/zypp/repos.d/*.repo",)
REPOSITORY_KEYS = ("/usr/share/keyrings/*-keyring.gpg", "/etc/pki/rpm-gpg/RPM-GPG-KEY-*.asc")
_RANCHER_FILES = ("config.toml.tmpl", "config-v3.toml.tmpl", "config-v3.toml.d/99-nvidia.toml")


def nothing(facts: Facts) -> tuple[str, ...]:
    return ()


@frozen
class Files:
    """A kind of file, given by glob patterns, or by a function where only the node can tell the paths."""

    title: str
    patterns: tuple[str, ...] = ()
    on_node: Callable[[Facts], Iterable[str]] = nothing


def _cdi_specs(facts: Facts) -> list[str]:
    cdi = maybe(facts.cdi)
    return [spec.path for spec in cdi.specs] if cdi else []


def _containerd_config(facts: Facts) -> list[str]:
    containerd = maybe(facts.containerd)
    if containerd is None:
        return []
    config = maybe(containerd.config)
    found = [containerd.config_path, *(config.files if config else ())]
    if containerd.is_rancher:  # its data may lie anywhere
        directory = containerd.config_path.rpartition("/")[0]
        found += [f"{directory}/{name}" for name in _RANCHER_FILES]
        found.append(f"/etc/default/{containerd.service.unit.removesuffix('.service')}")
    return found


REPOSITORIES = Files(
    "package repositories",
    (*APT_SOURCES, *DNF_SOURCES, *ZYPPER_SOURCES, *REPOSITORY_KEYS, DRIVER_PIN, NVLSM_PIN),
)
NOUVEAU = Files("the blacklists of nouveau, nova and nvidiafb", (NOUVEAU_BLACKLIST, RIVALS_BLACKLIST))
IB_UMAD = Files("ib_umad's autoload file", (IB_UMAD_AUTOLOAD,))
UDEV_RULE = Files("our udev rule", (DEV_CHAR_RULE,))
CDI_SPECS = Files("CDI specs", (CDI_REFRESH_SETTINGS,), _cdi_specs)
CONTAINERD_CONFIG = Files(
    "containerd's config",
    (
        "/etc/default/rke2-*",
        "/var/lib/rancher/*/agent/etc/containerd/*.tmpl",
        "/var/lib/rancher/*/agent/etc/containerd/config-v3.toml.d/99-nvidia.toml",
    ),
    _containerd_config,
)
