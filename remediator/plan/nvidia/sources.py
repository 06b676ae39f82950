"""Lists where a driver can come from, and chooses the source that suits all of a node's GPUs at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from exporter.frozen import frozen
from exporter.host import hardware
from exporter.host.facts import Flavour, PciDevice, System
from remediator.errors import RefusedError
from remediator.plan.actions import BRANCH

ARCHITECTURES = ("x86_64", "aarch64")
_ENTERPRISE_LINUX = ("rhel", "rocky", "almalinux", "centos")


@frozen
class Repository:
    name: str
    url: str
    key: str
    key_sha256: str = ""
    suite: str = "/"  # apt's suite and components


@frozen
class Source:
    name: str
    systems: tuple[str, ...]
    flavour: Flavour
    packages: tuple[str, ...]  # the first one tells the driver's version
    min_branch: int | None = None
    max_branch: int | None = None
    repository: Repository | str = ""  # a name stands for a recipe in `repositories`; "" for what the host has
    fabric_manager: str = ""  # the package, if the source has one
    dkms: bool = True
    architectures: tuple[str, ...] = ARCHITECTURES
    signed_modules: str = ""  # how the names of its packages with one kernel's signed module begin


_UBUNTU = ("ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04")
_EL = ("rhel-8", "rhel-9", "rhel-10")
_NON_FREE = ("nvidia-driver", "nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "libnvidia-ml1")
_MANAGER = "nvidia-fabricmanager"


def _non_free(release: int, branch: int) -> Source:
    return Source("Debian non-free", (f"debian-{release}",), "proprietary", _NON_FREE, branch, branch, "non-free")


def _ubuntu(flavour: Flavour, suffix: str, first: int) -> Source:
    packages = (f"nvidia-driver-{BRANCH}-{suffix}",)
    return Source(f"Ubuntu's -{suffix} packages", _UBUNTU, flavour, packages, first, None, "", f"{_MANAGER}-{BRANCH}")


def _ubuntu_signed(flavour: Flavour, suffix: str, first: int) -> Source:
    return replace(
        _ubuntu(flavour, suffix, first),
        name=f"Ubuntu's signed -{suffix} packages",
        packages=(f"nvidia-headless-no-dkms-{BRANCH}-{suffix}", f"nvidia-utils-{BRANCH}-server"),
        dkms=False,
        signed_modules=f"linux-modules-nvidia-{BRANCH}-{suffix}",
    )


def _cuda(systems: tuple[str, ...], flavour: Flavour, first: int, *packages: str) -> Source:
    return Source(f"NVIDIA's CUDA repository ({flavour})", systems, flavour, packages, first, None, "cuda", _MANAGER)


def _leap(release: int, flavour: Flavour, series: str, first: int, last: int | None) -> Source:
    meta = f"nvidia-open-driver-{series}-signed-kmp-meta" if flavour == "open" else f"nvidia-driver-{series}-kmp-meta"
    name, packages = f"NVIDIA's openSUSE repository ({flavour} {series})", (meta, f"nvidia-compute-utils-{series}")
    return Source(name, (f"opensuse-leap-{release}",), flavour, packages, first, last, "leap", dkms=False)


SOURCES = (  # the first that fits is taken
    _non_free(11, 470),
    _non_free(12, 535),
    _non_free(13, 550),
    _cuda(("debian-12", "debian-13"), "open", 560, "nvidia-driver-cuda", "nvidia-kernel-open-dkms"),
    _cuda(("debian-12", "debian-13"), "proprietary", 560, "nvidia-driver-cuda", "nvidia-kernel-dkms"),
    _ubuntu("proprietary", "server", 470),
    _ubuntu("open", "server-open", 535),
    _cuda(_EL, "open", 515, "nvidia-driver", "nvidia-driver-cuda", "kmod-nvidia-open-dkms"),
    _cuda(_EL, "proprietary", 515, "nvidia-driver", "nvidia-driver-cuda", "kmod-nvidia-latest-dkms"),
    _leap(15, "open", "G06", 580, 580),
    _leap(15, "proprietary", "G06", 580, 580),
    _leap(16, "open", "G07", 590, None),
    _leap(16, "proprietary", "G06", 580, 580),
)
# These come before the others where Secure Boot rules DKMS out, or where the node already uses such modules.
SIGNED_SOURCES = (_ubuntu_signed("proprietary", "server", 470), _ubuntu_signed("open", "server-open", 535))


@frozen
class Need:
    who: str
    flavour: Flavour = ""
    min_branch: int | None = None
    max_branch: int | None = None

    def __str__(self) -> str:
        parts = [f"the {self.flavour} module" if self.flavour else "", branches(self.min_branch, self.max_branch)]
        return f"{self.who} needs {' of '.join(filter(None, parts))}"


def branches(low: int | None, high: int | None) -> str:
    """Return a range of branches in words, or "" if it has no limit."""
    if low and low == high:
        return f"branch {low}"
    if low and high:
        return f"a branch from {low} to {high}"
    if low:
        return f"branch {low} or newer"
    if high:
        return f"branch {high} or older"
    return ""


def gpu_needs(gpus: Iterable[PciDevice]) -> list[Need]:
    needs: dict[int, Need] = {}
    for gpu in gpus:
        row, oldest = hardware.generation(gpu.device), hardware.oldest_branch_to_install(gpu.device)
        who = f"GPU {gpu.address} ({gpu.vendor:04x}:{gpu.device:04x}, {row.name})"
        needs.setdefault(gpu.device, Need(who, row.flavour, oldest, row.max_branch))
    return list(needs.values())


def implied_needs(needs: Sequence[Need]) -> list[Need]:
    """Return what follows from these needs, given that the newest branches have no proprietary module."""
    last = hardware.LAST_PROPRIETARY_BRANCH
    if any(need.flavour == "proprietary" for need in needs):
        return [Need("the proprietary module", max_branch=last)]
    if any(need.min_branch and need.min_branch > last for need in needs):
        return [Need(f"a branch after {last}", "open")]
    return []


def intersect(needs: Sequence[Need]) -> Need:
    """Return what meets all needs at once, since one module drives every GPU of a node."""
    for first in needs:
        for second in needs:
            if _clash(first, second):
                raise RefusedError(f"No driver can meet every need: {first}, but {second}.")
    flavours: list[Flavour] = [need.flavour for need in needs if need.flavour]
    return Need(
        "this node",
        flavours[0] if flavours else "",
        max((need.min_branch for need in needs if need.min_branch), default=None),
        min((need.max_branch for need in needs if need.max_branch), default=None),
    )


def system_names(system: System) -> tuple[str, ...]:
    """Return the names by which a source may list this system, the built-in spelling first."""
    major = system.version.partition(".")[0]
    own = (f"{system.id}-{major}", f"{system.id}-{system.version}")
    return (f"rhel-{major}", *own) if system.id in _ENTERPRISE_LINUX else own


def systems(sources: Sequence[Source]) -> list[str]:
    return list(dict.fromkeys(system for source in sources for system in source.systems))


def choose(sources: Sequence[Source], system: System, architecture: str, need: Need, *, fabric: bool) -> Source:
    here = [source for source in sources if set(source.systems) & set(system_names(system))]
    name = f"{system.id or 'this system'} {system.version}".strip()
    if not here:
        supported = ", ".join(systems(sources))
        raise RefusedError(f"No driver source is known for {name}. Supported: {supported}. Add one with --sources.")
    reasons = {source: _objection(source, architecture, need, fabric) for source in here}
    for source, reason in reasons.items():
        if not reason:
            return source
    listed = "; ".join(f"{source.name} {reason}" for source, reason in reasons.items())
    wanted = f" ({need})" if need != Need(need.who) else ""
    raise RefusedError(f"No driver source for {name} fits{wanted}: {listed}. Add one with --sources.")


def _objection(source: Source, architecture: str, need: Need, fabric: bool) -> str:
    if architecture not in source.architectures:
        return f"has nothing for {architecture}"
    if need.flavour not in ("", source.flavour):
        return f"has the {source.flavour} module"
    offer = Need(source.name, source.flavour, source.min_branch, source.max_branch)
    if _clash(offer, need) or _clash(need, offer):
        return f"has only {branches(source.min_branch, source.max_branch)}"
    if fabric and not source.fabric_manager:
        return "has no Fabric Manager, which this board needs"
    return ""


def _clash(first: Need, second: Need) -> bool:
    if {first.flavour, second.flavour} == {"open", "proprietary"}:
        return True
    return bool(first.min_branch and second.max_branch and first.min_branch > second.max_branch)
