"""When a check applies. A healthy node that is merely different must be skipped, never failed."""

from exporter.checks.verdict import Condition
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.owners import WINDOWS
from exporter.host.root import UnreadableError


def _kept_outside(facts: Facts) -> str:
    owners = maybe(facts.owners)
    return "this container was given no GPU" if owners and owners.gpus_kept_outside else ""


def _gpu(facts: Facts) -> str:
    return _kept_outside(facts) if known(facts.pci).gpus else "no NVIDIA compute GPU is on the bus"


def _gpu_or_wsl(facts: Facts) -> str:
    return "" if _is_wsl(facts) else _gpu(facts)


def _is_wsl(facts: Facts) -> bool:
    """WSL 2 shows no NVIDIA device on the bus, and has no module."""
    owners = maybe(facts.owners)
    return bool(owners and owners.driver == WINDOWS)


def _compute_gpu(facts: Facts) -> str:
    return _kept_outside(facts) if known(facts.pci).compute else "no compute GPU is on the bus"


def _gpu_now_or_before(facts: Facts) -> str:
    pci = known(facts.pci)
    if pci.gpus or (facts.expected.gpus and not pci.unwatched):  # one flag serves a fleet of several vendors
        return _kept_outside(facts)
    history = known(facts.history)
    return "" if history.gpus or history.quarantined else _gpu(facts)


def _own_driver(facts: Facts) -> str:
    owner = known(facts.owners).driver
    return owner and f"the driver belongs to {owner}"


def _own_toolkit(facts: Facts) -> str:
    owner = known(facts.owners).toolkit
    return owner and f"the container toolkit belongs to {owner}"


def _driver_in_use(facts: Facts) -> str:
    return "" if _is_wsl(facts) else GPU.unmet(facts) or LOADED.unmet(facts)


def _visible_fabric_manager(facts: Facts) -> str:
    operator = known(facts.operator)
    return "" if operator and operator.driver_root else _own_driver(facts)


def _driver_pod_at_rest(facts: Facts) -> str:
    operator = maybe(facts.operator)
    progress = maybe(operator.progress) if operator and operator.runs_driver else None
    if progress and progress.state == "working" and progress.stage == "driver":
        raise UnreadableError("the GPU Operator is installing the driver")
    return ""


def _containerd(facts: Facts) -> str:
    return "" if known(facts.containerd) else "containerd does not run this node's pods"


def _rancher(facts: Facts) -> str:
    containerd = known(facts.containerd)
    return "" if containerd and containerd.is_rancher else "this node runs neither K3s nor RKE2"


COMPUTE_GPU = Condition("a GPU of any vendor", _compute_gpu)
GPU = Condition("an NVIDIA GPU", _gpu)
GPU_OR_WSL = Condition("an NVIDIA GPU, or WSL 2", _gpu_or_wsl)
ANY_GPU = Condition("an NVIDIA GPU of any age", lambda facts: "" if known(facts.pci).retired else _gpu(facts))
GPU_NOW_OR_BEFORE = Condition("an NVIDIA GPU, present or expected", _gpu_now_or_before)
OWN_DRIVER = Condition("a driver with no other owner", _own_driver)
OWN_TOOLKIT = Condition("a toolkit with no other owner", _own_toolkit)
LOADED = Condition("a loaded driver", lambda facts: "" if known(facts.loaded) else "no driver is loaded")
DRIVER_IN_USE = Condition("a loaded driver, or WSL 2", _driver_in_use)
VISIBLE_FABRIC_MANAGER = Condition("a driver of the host's own or of the GPU Operator", _visible_fabric_manager)
DRIVER_POD_AT_REST = Condition("no driver pod at work", _driver_pod_at_rest)
OPERATOR = Condition("the GPU Operator", lambda facts: "" if known(facts.operator) else "no GPU Operator runs here")
KUBELET = Condition("a kubelet", lambda facts: "" if known(facts.device_plugin) else "this node has no kubelet")
RUNTIME = Condition("a container runtime", lambda facts: "" if known(facts.runtimes) else "no container runtime")
CONTAINERD = Condition("containerd", _containerd)
RANCHER = Condition("K3s or RKE2", _rancher)
FABRIC = Condition("an NVSwitch board", lambda facts: "" if known(facts.fabric) else "no Fabric Manager is needed")
DPKG = Condition("dpkg", lambda facts: "" if known(facts.packages).manager == "dpkg" else "this node has no dpkg")
EXPECT_DRIVER = Condition("--expect.driver", lambda facts: "" if facts.expected.driver else "--expect.driver is unset")
EXPECT_TOOLKIT = Condition(
    "--expect.toolkit", lambda facts: "" if facts.expected.toolkit else "--expect.toolkit is unset"
)
