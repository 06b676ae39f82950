"""The controller's /metrics and probes. Gauges come from the cluster's objects, so every replica shows the same."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from aiohttp import web

from exporter.metrics.text import Family, Kind, Sample, render
from remediator.cluster import clock
from remediator.cluster.controller import Controller
from remediator.cluster.decide import handover
from remediator.cluster.gpurepair import JOBS, OPEN, OVER_CAP, Phase, Repair
from remediator.cluster.intake import Intake
from remediator.cluster.poller import Poller

_SHOWN_AFTER_THE_END = timedelta(hours=24)


class Routes:
    def __init__(self, controller: Controller, intake: Intake, poller: Poller | None = None) -> None:
        self._controller, self._intake, self._poller = controller, intake, poller

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            polled = self._poller.families() if self._poller else []
            body = render([*families(self._controller, self._intake), *polled])
            return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
        if request.path == "/-/healthy":
            return web.Response(text="Healthy.\n")
        if request.path == "/-/ready":
            state = self._controller.state
            if not state.connected:
                return web.Response(status=503, text="No API server.\n")
            if state.fleet is None:
                return web.Response(status=503, text="The fleet's ledger cannot be read or made. See the log.\n")
            return web.Response(text="Ready.\n")
        return web.Response(status=404, text="See /metrics.\n")


def families(controller: Controller, intake: Intake) -> list[Family]:
    state, policy = controller.state, controller.policy
    finished = [({"phase": phase}, controller.writer.finished[phase]) for phase in Phase if phase not in OPEN]
    own = [
        _gauge("api_connected", "Whether the controller's watches are up.", state.connected),
        _gauge("dry_run", "Whether plans are only recorded.", policy.dry_run),
        _family("alerts_total", "Alerts received, by what came of them.", _by("outcome", intake.alerts), "counter"),
        _family("webhook_responses_total", "Webhook calls, by status.", _by("code", intake.responses), "counter"),
        _family("repairs_finished_total", "Repairs that this replica brought to an end.", finished, "counter"),
    ]
    if not state.connected or state.fleet is None:
        return own  # What it last saw may no longer be so.
    fleet, phases = state.fleet, Counter(repair.status.phase for repair in state.repairs.items.values())
    latest = [repair for name in state.involved() if (repair := _latest(controller, name))]
    waiting = sum(repair.is_open and repair.status.reason == JOBS for repair in latest)
    return [
        *own,
        _gauge(
            "fleet_paused", "Whether no repair may begin, by a person's choice or after failures.", bool(fleet.paused)
        ),
        _gauge("fleet_stopped", "Whether failures have paused the fleet.", bool(fleet.paused) and fleet.ledger.stopped),
        _gauge("budget_nodes", "How many nodes may be disrupted at once.", policy.budget(state.census.gpu_nodes)),
        _gauge("disrupted_nodes", "How many count against that budget.", sum(slot.disruptive for slot in state.slots)),
        *_fence_families(controller),
        _given_up_family(controller),
        _gauge("repairs_waiting_for_jobs", "How many repairs wait for their nodes' jobs to finish.", waiting),
        _family("repairs", "GpuRepair objects, by phase.", [({"phase": phase}, phases[phase]) for phase in Phase]),
        _family(
            "repair_phase_start_timestamp_seconds",
            "When a node's latest repair entered its phase. An ended one shows for a day, or while held or fenced.",
            [(_labels(repair), repair.since.timestamp()) for repair in latest],
        ),
    ]


def _given_up_family(controller: Controller) -> Family:
    not_yet = "waiting" if controller.policy.hand_over.enabled else "off"
    samples = []
    for case in map(controller.state.case, sorted(controller.state.given_up)):
        if case.node and case.node.given_up and case.repairs:
            repair = handover.given_up(case) or case.repairs[-1]
            labels = {"node": case.name, "repair": repair.name, "reason": case.node.given_up.reason}
            samples.append((labels | {"hand_over": "done" if case.node.handed_over else not_yet}, 1))
    return _family("node_given_up", "A node for which no repair is left to try, and how far its hand-over is.", samples)


def _fence_families(controller: Controller) -> list[Family]:
    state = controller.state
    faulty = [repair for repair in state.faulty.values() if repair.status.fence]
    fenced = sum(name in state.nodes.items and state.nodes.items[name].fenced for name in state.fences)
    unfenced = {repair.node for repair in faulty if repair.status.fence == OVER_CAP}
    labels = [
        {"node": each.node, "repair": each.name, "checks": ",".join(each.status.faults), "state": each.status.fence}
        for each in faulty
    ]
    cap = controller.policy.fence.cap(state.census.gpu_nodes)
    return [
        _gauge("fence_cap_nodes", "How many nodes may be fenced at once.", cap),
        _gauge("fenced_nodes", "How many nodes have the fence's taint.", fenced),
        _gauge("unfenced_nodes", "How many have a confirmed fault, and stay open because of the cap.", len(unfenced)),
        _family(
            "node_fence", "A node's confirmed faults, and whether new work is kept off.", [(each, 1) for each in labels]
        ),
    ]


def _latest(controller: Controller, node: str) -> Repair | None:
    case = controller.state.case(node)
    if case.current or not case.repairs:
        return case.current
    last = case.repairs[-1]
    if last.status.faults:
        return last
    is_mended = last.status.phase == Phase.FAILED and bool(last.agent.cleared)  # Its failure needs nobody any more.
    if last.status.released or is_mended or clock.now() >= last.since + _SHOWN_AFTER_THE_END:
        return None
    return last


def _labels(repair: Repair) -> dict[str, str]:
    status = repair.status
    what = {"node": repair.node, "repair": repair.name, "checks": ",".join(repair.spec.checks)}
    return what | {"phase": status.phase, "reason": status.reason, "held": str(status.held).lower()}


def _by(label: str, counts: Counter[str] | Counter[int]) -> list[Sample]:
    return [({label: str(key)}, count) for key, count in counts.items()]


def _gauge(name: str, help_text: str, value: float) -> Family:
    return _family(name, help_text, [({}, value)])


def _family(name: str, help_text: str, samples: Sequence[Sample], kind: Kind = "gauge") -> Family:
    return Family(f"nvidia_remediator_{name}", help_text, samples, kind)
