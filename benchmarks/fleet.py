"""An alert on every node of a fleet at once, against a real API server, and how soon an idle node's repair begins.

Each node needs a GPU reset, so each is admitted, cordoned, paused and given back. The storm measures the controller
alone: in place of 2,000 agents, `_report` writes a fixed, successful answer for each phase. The time to the first step
is taken with the real agent and engine, on a fixture node.
"""

import asyncio
import contextlib
import random
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import aiohttp
import psutil

from benchmarks.result import Result
from remediator.cluster import api, codec, fleet, gpurepair
from remediator.cluster.gpurepair import AgentStatus, Finding, Phase, PlanStatus, Repair, RunStatus, StepStatus
from remediator.cluster.informer import Informer
from tests.cluster.bed import EIGHT_GPUS, FLEET, NODES, REPAIRS, Bed, Controller, Cordons
from tests.cluster.notifications import alert, notification
from tests.host.node import healthy
from tests.lab.cluster import Cluster
from tests.lab.process import wait_for
from tests.repair import faults
from tests.repair.simulated import Simulated

_SMALL, _LARGE = 200, 2000
_BUDGET_PERCENT = 5
_IDLE = 62  # seconds; the controller looks at every node once in 60
_TIMEOUT = 1800
_CHECK = "gpu_needs_reset"
_STEPS = ("Stop the GPUs' clients", "Reset GPU 0000:3b:00.0", "Start them again", "Wait until every GPU answers")
_FINDING = Finding(_CHECK, "Xid 119 on 0000:3b:00: the GPU's firmware does not answer", ("NVRM: Xid " + "x" * 200,))
_PLAN = PlanStatus(
    (_CHECK,), (_FINDING,), steps=_STEPS, repairs=("gpu_reset",), disruption="drain", hash="0123456789abcdef"
)
# Most of a real Node is its list of images.
_IMAGES = [{"names": [f"registry.example/team/image-{n}@sha256:{n:064}"], "sizeBytes": 1 << 30} for n in range(50)]


@dataclass(frozen=True)
class _Storm:
    lost: int
    most_cordoned: int
    slowest_answer: float
    retries: int
    all_stored: float
    all_repaired: float
    cpu: float
    cpu_to_start: float
    peak_mib: float
    idle_writes: int


def run() -> list[Result]:
    with _bed() as bed:
        first_steps = [
            _first_step(bed, *each) for each in ((faults.stale_cdi, "cdi_stale"), (faults.gsp_timeout, _CHECK))
        ]
    # A small storm is over within one of the machine's fast or slow spells, so two run on each side of the large one.
    small = [_storm_on_a_new_cluster(_SMALL) for _ in range(2)]
    large = _storm_on_a_new_cluster(_LARGE, _IDLE)
    small += [_storm_on_a_new_cluster(_SMALL) for _ in range(2)]
    cpu = large.cpu / mean(each.cpu for each in small)
    work = (large.cpu - large.cpu_to_start) / mean(each.cpu - each.cpu_to_start for each in small)
    memory = large.peak_mib / mean(each.peak_mib for each in small)
    lost = sum(each.lost for each in (large, *small))
    return [
        Result("webhook to first step, repair in place", first_steps[0], "s", at_most=2),
        Result("webhook to first step, with cordon and drain", first_steps[1], "s", at_most=2),
        Result("2,000 alerts: nodes not repaired exactly once", lost, "", at_most=0),
        Result("2,000 alerts: most nodes cordoned", large.most_cordoned, "", at_most=_LARGE * _BUDGET_PERCENT // 100),
        Result("2,000 alerts: slowest webhook answer", large.slowest_answer, "s", at_most=5),
        Result("2,000 alerts: calls asked to try again", large.retries, ""),
        Result("2,000 alerts: all stored after", large.all_stored, "s"),
        Result("2,000 alerts: all repaired after", large.all_repaired, "s"),
        Result("2,000 alerts: controller's peak memory", large.peak_mib, "MiB", at_most=200),
        Result("2,000 alerts: controller's CPU", large.cpu, "s"),
        Result(f"2,000 idle nodes: writes in {_IDLE} s", large.idle_writes, "", at_most=0),
        Result("2,000 nodes over 200: controller's CPU", cpu, "x", at_most=10),
        Result("2,000 nodes over 200: the same without its start", work, "x", at_most=11),
        Result("2,000 nodes over 200: controller's peak memory", memory, "x", at_most=10),
    ]


@contextlib.contextmanager
def _bed() -> Iterator[Bed]:
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        bed = Bed(cluster)
        try:
            yield bed
        finally:
            bed.stop()


def _first_step(bed: Bed, fault, check: str) -> float:
    node = healthy(bed.directory / check)
    fault(node)
    machine = Simulated(node)
    bed.add_node("idle")
    agent, controller = bed.agent("idle", node.path), bed.controller().ready()
    wait_for("the agent", lambda: "watching" in agent.log.read_text())
    time.sleep(1)
    start = time.monotonic()
    controller.post(alert("idle", check)).raise_for_status()
    while not any(line.startswith(("nvidia-ctk", "systemctl stop")) for line in machine.commands):
        assert time.monotonic() < start + 60, bed.stop()
        time.sleep(0.005)
    taken = time.monotonic() - start
    bed.stop()
    bed.clear()
    return taken


def _storm_on_a_new_cluster(size: int, idle: float = 0) -> _Storm:
    with _bed() as bed:
        return _storm(bed, size, idle)


def _storm(bed: Bed, size: int, idle: float) -> _Storm:
    nodes = [f"gpu-{number:04}" for number in range(size)]
    status = {"capacity": EIGHT_GPUS, "conditions": [{"type": "Ready", "status": "True"}], "images": _IMAGES}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bed.call("POST", NODES, {"metadata": {"name": name}, "status": status}), nodes))
    cordons, controller = Cordons(bed), bed.controller(maxDisrupted=f"{_BUDGET_PERCENT}%").ready()
    process = psutil.Process(controller.process.child.pid)
    cpu_to_start, start = sum(process.cpu_times()[:2]), time.monotonic()

    answers, all_stored = asyncio.run(_repair_all(bed, controller, nodes))
    bed.wait_until_given_back()
    all_repaired = time.monotonic() - start
    wait_for("the fence's places to be given back", lambda: not fleet.parse(bed.get(FLEET)).ledger.fences)
    wait_for("the last writes", lambda: not _writes(bed, 2))
    cpu, repairs = sum(process.cpu_times()[:2]), bed.list(REPAIRS)
    once = [each for each in repairs if each["status"]["phase"] == "Succeeded" and len(each["status"]["attempts"]) == 1]
    assert len(repairs) <= size, "a node has two repairs"
    assert not any(node["spec"].get("unschedulable") for node in bed.list(NODES)), "a cordon was left"
    idle_writes = _writes(bed, idle)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return _Storm(
        *(size - len(once), cordons.most, max(answers), len(answers) - size, all_stored, all_repaired),
        *(cpu, cpu_to_start, int(peak[1]) / 1024, idle_writes),
    )


def _writes(bed: Bed, seconds: float) -> int:
    """As the API server counts them, so that one which changes nothing counts too."""

    def total() -> int:
        page = bed.session().get(f"{bed.server}/metrics").text
        kinds = 'resource="(?:nodes|gpurepairs|configmaps|events|pods)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)"'
        return sum(map(int, re.findall(rf"^apiserver_request_total\{{.*{kinds}.* (\d+)$", page, re.M)))

    before = total()
    assert before, "the API server's metrics have changed"
    time.sleep(seconds)
    return total() - before


async def _repair_all(bed: Bed, controller: Controller, nodes: list[str]) -> tuple[list[float], float]:
    """How long each webhook call took, and how long it was until all had succeeded."""
    finished, news, answers = set(), asyncio.Queue[str](), []

    def changed(_: Repair | None, repair: Repair | None) -> None:
        if repair and repair.is_open:
            news.put_nowait(repair.name)
        elif repair:
            finished.add(repair.name)

    async def agent() -> None:
        while True:
            repair = repairs.items[name := await news.get()]
            if (report := _report(repair)) != repair.agent and reported.get(name) != report:
                reported[name] = report
                body = {"status": {"agent": codec.dump(report)}}
                await server.call("PATCH", f"{REPAIRS}/{name}/status", body, kind=api.MERGE)

    async def notify(node: str) -> None:
        """As Alertmanager does for a group: again after a 5xx, with a growing pause."""
        pause, body = 0.5, notification(alert(node, _CHECK))
        while True:
            sent = time.monotonic()
            async with session.post(controller.url, json=body) as response:
                answers.append(time.monotonic() - sent)
            if response.status < 500:
                return response.raise_for_status()
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 1.5, 60)

    headers, reported = {"Authorization": f"Bearer {controller.token}"}, {}
    async with (
        asyncio.timeout(_TIMEOUT),
        api.connect(bed.cluster.kubeconfig) as server,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session,
        asyncio.TaskGroup() as group,
    ):
        repairs = Informer(server, REPAIRS, gpurepair.parse, changed)
        tasks = [group.create_task(each) for each in (repairs.follow(300, 1), *(agent() for _ in range(4)))]
        start = time.monotonic()
        await asyncio.gather(*map(notify, nodes))
        all_stored = time.monotonic() - start
        while len(finished) < len(nodes):
            await asyncio.sleep(0.2)
        for task in tasks:
            task.cancel()
    return answers, all_stored


def _report(repair: Repair) -> AgentStatus:
    report, phase = AgentStatus(repair.status.round, _PLAN), repair.status.phase
    if phase in (Phase.REPAIRING, Phase.VERIFYING):
        run = RunStatus("succeeded", "Repaired.", tuple(StepStatus(step, "done") for step in _STEPS))
        return replace(report, confirmed=True, run=run if repair.agent.run else RunStatus("starting"))
    return replace(report, confirmed=phase == Phase.DRAINING) if repair.is_open else repair.agent
