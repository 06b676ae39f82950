"""The pods of the simulated node. Their ids are in the device plugin's forms, and go through the real resolver."""

from collections.abc import Collection, Iterator, Mapping

from exporter.gpu.demo import h100
from exporter.gpu.demo.scenario import Scenario
from exporter.gpu.readings import Gpu
from exporter.pods.claims import Claim, Container

_TRAINER = Container("research", "llm-pretrain-0", "trainer")
_HOLDERS = (
    *[[_TRAINER]] * 4,
    [Container("serving", "chat-6f7c9", "server")],
    [Container("serving", "embed-5d8b4", "server"), Container("serving", "rerank-77c2a", "server")],
    [Container("research", "notebook-0", "jupyter")],
    [Container("batch", "transcode-x4k2p", "worker")],
)


class DemoPods:
    def __init__(self, scenario: Scenario) -> None:
        gpus = [h100.read(index, scenario.gpus, 0, index in scenario.mig) for index in range(scenario.gpus)]
        uses = [use for index, gpu in enumerate(gpus) for use in _uses(index, gpu)]
        self._claims = frozenset(claim for claim, _ in uses)
        self._owners = {pid: claim.holder for claim, pid in uses if pid and isinstance(claim.holder, Container)}

    def start(self) -> None:
        """There is nothing to watch."""

    def stop(self) -> None:
        """There is nothing to stop."""

    def claims(self) -> frozenset[Claim]:
        return self._claims

    def owners(self, pids: Collection[int]) -> Mapping[int, Container]:
        return self._owners


def _uses(index: int, gpu: Gpu) -> Iterator[tuple[Claim, int]]:
    """Each claim on the GPU, with the pid of its process, or 0."""
    pids = iter([process.pid for process in gpu.processes or ()])
    instances = [dict(labels) for name, labels in gpu.series if name == "mig_info"]
    for mig in instances:
        holder = Container("serving", f"triton-{index}-{mig['gpu_instance_id']}", "triton")
        yield Claim(holder, f"nvidia.com/mig-{mig['profile']}", f"MIG-{mig['mig_uuid']}"), next(pids)
    holders = [] if instances else _HOLDERS[index % len(_HOLDERS)]
    for replica, holder in enumerate(holders):
        resource, suffix = ("nvidia.com/gpu.shared", f"::{replica}") if len(holders) > 1 else ("nvidia.com/gpu", "")
        yield Claim(holder, resource, f"GPU-{gpu.uuid}{suffix}"), next(pids, 0)
