"""All that a plan is made from: the checks' facts, what only repairs need to know, and what the user asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Literal

from exporter.checks.report import Report
from exporter.frozen import frozen
from exporter.host.facts import Facts, Flavour, RuntimeState, Unknown
from remediator.plan.nvidia.sources import Source

OWNED_SPEC = "/var/run/cdi/nvidia.yaml"


@frozen
class PackageFile:
    path: str
    name: str
    version: str


@frozen
class RepairOptions:
    flavour: Flavour = ""
    min_branch: int | None = None
    max_branch: int | None = None
    sources: tuple[Source, ...] = ()  # tried before the built-in ones
    mirrors: tuple[tuple[str, str], ...] = ()  # the start of an address, and what replaces it
    debian_mirrors: tuple[str, ...] = ()  # further addresses that count as Debian's archive
    runtime: str = "auto"
    kubernetes_version: str = ""  # a K3s or RKE2 release that a restart may move to
    vendor: str = ""  # "" for each one on the bus
    driver_package: PackageFile | None = None
    stage: Literal["install", "bake", "first_boot"] = "install"
    gpu: str = ""  # the model that an image is for
    fabric_manager: bool = False  # the image is for an NVSwitch board
    program: tuple[str, ...] = ("nvidia-gpu-remediator",)  # how an image's first boot runs us
    stop_units: tuple[str, ...] = ()  # further services to stop for a reset or a reload
    discard_mig: bool = False  # go ahead even if MIG instances would be lost
    gpu_test: float | None = None  # the seconds of the active GPU test that has to pass afterwards; None for no test
    driver_pod_seconds: int = 1800  # how long the GPU Operator's driver pod may take to come up
    repeat_limit: int = 2  # a GPU that needs more resets or reboots than this is quarantined; 0 for no limit
    repeat_seconds: int = 7 * 86400  # the period in which they are counted
    driver_only: bool = False  # install nothing that only containers need


@frozen
class Attempt:
    """A repair that failed, and that nobody has acknowledged."""

    checks: tuple[str, ...]
    tried: tuple[str, ...]  # the repairs that it got to
    this_boot: bool
    escalates: bool = False
    held: bool = False
    held_by_any: bool = False  # the driver itself refused, so a process on any GPU may have been the cause


@frozen
class Holder:
    pid: int
    name: str
    unit: str = ""
    gpus: tuple[str, ...] = ()  # the only GPUs that it has open; empty if that cannot be told

    def is_confined_to(self, gpus: Iterable[str]) -> bool:
        return bool(self.gpus) and set(self.gpus).issubset(gpus)

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid}{f', {self.unit}' if self.unit else ''})"


@frozen
class Mig:
    """This is what files tell of the node's MIG instances, without asking the driver."""

    instances: int = 0  # GPU instances, on all GPUs together
    apply_config: tuple[str, ...] = ()  # the command that applies nvidia-mig-manager.service's layout, if it has one
    inherited: bool = False  # a failed repair has recorded instances, which the next one must bring back


@frozen
class Survey:
    architecture: str = "x86_64"
    files: Mapping[str, str | Unknown] = field(default_factory=dict)  # those that a repair may edit, if they exist
    programs: frozenset[str] = frozenset()
    modules: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by kernel: each stack's module file
    has_nfd: bool = False  # Node Feature Discovery has run here
    runtime: RuntimeState = field(default_factory=RuntimeState)
    runtime_was_there: bool = False  # nvidia-container-runtime was installed before the runtime's service started
    key_enrolled: bool = False  # Secure Boot trusts the key that DKMS signs with
    owned_spec: str = OWNED_SPEC  # what nvidia-cdi-refresh writes
    holders: tuple[Holder, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    monitors: tuple[str, ...] = ()  # the known monitoring services that this node has
    mig: Mig = Mig()
    engines: Mapping[str, str] = field(default_factory=dict)  # systemd's ActiveState of Docker and CRI-O, by unit
    now: float = 0
    boot_id: str = ""


@frozen
class Case:
    facts: Facts
    report: Report
    survey: Survey
    wishes: RepairOptions  # the released name of this argument; read it as `options`
    wanted: frozenset[str]  # the failed checks to repair
    installing: bool = False
    notes: list[str] = field(default_factory=list)  # planners add what the reader should know
    unattended: bool = False  # the agent plans, so a controller is there to restart pods

    @property
    def options(self) -> RepairOptions:
        return self.wishes

    def wants(self, *checks: str) -> bool:
        return not self.wanted.isdisjoint(checks)

    def fails(self, check: str) -> bool:
        return self.report[check].status == "fail"
