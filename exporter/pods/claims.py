"""What the kubelet says that a container holds, and which GPU is meant: few of its device ids are plain UUIDs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.gpu.readings import Gpu

DRA_DRIVER = "gpu.nvidia.com"
SLURM_RESOURCE = "gres/gpu"

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_REPLICA = r"(?:(?:::|-)\d+)?"
_FORMS = [
    re.compile(form, re.A)
    for form in (
        rf"gpu-(?P<uuid>{_UUID}){_REPLICA}",
        rf"mig-(?P<mig>{_UUID}){_REPLICA}",
        rf"mig-gpu-(?P<uuid>{_UUID})/(?P<instance>\d+)/\d+{_REPLICA}",  # before driver 470
        r"nvidia(?P<minor>\d{1,4})(?:/gi(?P<instance>\d+))?(?:/vgpu\d+)?",  # GKE
        r"place-(?P<place>\d{1,4})-of-(?P<gpus>\d{1,4})",  # Slurm's AutoDetect, which counts along the PCI bus
        r"gpu-(?P<minor>\d{1,4})(?:-mig-[a-z0-9-]+)?",  # DRA, whose name for a MIG device does not hold its instance
    )
]
# NVIDIA's network cards, and GPUs that are passed to virtual machines, are resources under nvidia.com/ too.
_GPU_RESOURCE = re.compile(rf"nvidia\.com/(gpu|mig-).*|{re.escape(DRA_DRIVER)}|{SLURM_RESOURCE}")


class Container(NamedTuple):
    namespace: str
    pod: str
    container: str


class Job(NamedTuple):
    """A Slurm job. It also has a namespace and a pod, so that the dashboards and alerts for pods serve it too."""

    namespace: str
    pod: str
    job_id: str
    user: str
    account: str
    partition: str


class Claim(NamedTuple):
    holder: Container | Job
    resource: str
    """An extended resource such as `nvidia.com/gpu`, or a DRA driver."""
    device: str


class Allocation(NamedTuple):
    holder: Container | Job
    resource: str
    uuid: str
    gpu_instance: str


@dataclass(frozen=True)
class Devices:
    """What leads from the other kinds of id to a GPU's uuid."""

    minors: Mapping[int, str] = field(default_factory=dict)
    migs: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    on_bus: Mapping[str, str] = field(default_factory=dict)  # by PCI address

    def updated(self, gpus: Sequence[Gpu]) -> "Devices":
        """What is known of a GPU that does not answer is kept: that is when its pods matter most."""
        answering = {gpu.uuid for gpu in gpus if gpu.info}
        minors = {**self.minors, **{gpu.minor: gpu.uuid for gpu in gpus if gpu.minor is not None}}
        migs = {mig: place for mig, place in self.migs.items() if place[0] not in answering}
        for gpu in gpus:
            for identity in [dict(labels) for name, labels in gpu.series if name == "mig_info"]:
                migs[identity["mig_uuid"]] = gpu.uuid, identity["gpu_instance_id"]
        on_bus = {**self.on_bus, **{gpu.pci_bus_id: gpu.uuid for gpu in gpus if gpu.pci_bus_id and gpu.info}}
        new = Devices(minors, migs, on_bus)
        return self if new == self else new

    def at(self, place: int, gpus: int) -> str:
        """Return the GPU at this place on the bus, if Slurm has counted the same number of whole GPUs."""
        if self.migs or gpus != len(self.on_bus) or place >= gpus:
            return ""
        return self.on_bus[sorted(self.on_bus)[place]]


def resolve(claims: Iterable[Claim], devices: Devices) -> tuple[list[Allocation], list[Claim]]:
    """The allocations, each once, and the claims on GPUs that could not be told."""
    allocations, unknown = set(), []
    for claim in claims:
        match = next(filter(None, (form.fullmatch(claim.device.lower()) for form in _FORMS)), None)
        parts = match.groupdict("") if match else {}
        ours = bool(_GPU_RESOURCE.fullmatch(claim.resource)) and not claim.device.startswith("gpu-vfio-")
        uuid, instance = parts.get("uuid"), parts.get("instance", "")
        if "mig" in parts:
            uuid, instance = devices.migs.get(parts["mig"], ("", ""))
        elif "minor" in parts and ours:  # another vendor's gpu-0 is not our minor 0
            uuid = devices.minors.get(int(parts["minor"]))
        elif "place" in parts and ours:
            uuid = devices.at(int(parts["place"]), int(parts["gpus"]))
        if uuid:
            allocations.add(Allocation(claim.holder, claim.resource, uuid, instance))
        elif ours or "mig" in parts:
            unknown.append(claim)
    return sorted(allocations), unknown
