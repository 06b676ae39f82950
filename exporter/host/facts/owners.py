"""Facts about who else manages parts of the GPU stack, and about the pods that offer GPUs to the kubelet."""

from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown

CONTAINER_HOST = "this container's host"  # it owns the module, while the libraries are the container's own
WINDOWS = "Windows"
VGPU_MANAGER = "the vGPU manager"  # a hypervisor's driver, which comes without CUDA

Stage = Literal["driver", "toolkit", "cuda", "plugin"]


@frozen
class Owners:
    """Who else manages a part, by name ("the GPU Operator"); "" if the host's administrator does."""

    driver: str = ""
    toolkit: str = ""
    gpus_kept_outside: bool = False  # a container that was given no GPU. It still sees those of its host on the bus


@frozen
class LoggedError:
    """The line of a pod's log that says why it failed."""

    namespace: str
    pod: str
    container: str
    quote: str  # with whatever could be a credential masked
    cause: str = ""  # this and the rest are "" unless the failure is a known one
    reason: str = ""
    advice: str = ""


@frozen
class Progress:
    """How far the GPU Operator has got in setting up this node."""

    # unseen: a validation is outstanding, but no pod that would do it has a log here.
    state: Literal["ready", "working", "stuck", "unseen"]
    stage: Stage | None = None
    error: LoggedError | None = None


@frozen
class Operator:
    """A GPU Operator that is at work on this node."""

    runs_driver: bool = False
    runs_toolkit: bool = False
    driver_root: str = ""  # where the driver container's root is mounted; "" while it is not
    progress: Progress | Unknown = Progress("unseen")


@frozen
class DevicePlugin:
    """How the kubelet learns of this node's GPUs."""

    # absent: no plugin is meant to run. dra: NVIDIA's DRA driver is registered in its place.
    state: Literal["registered", "unregistered", "starting", "absent", "dra"]
    devices: int | None = None  # the healthy ones in the kubelet's checkpoint; None if it does not tell
    error: LoggedError | None = None
