"""What the remediator is doing, what waits for a person, and what became of the alerts."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import layout
from dashboards.health import NODE, TO_NODE
from dashboards.layout import CLUSTER
from dashboards.panels import BAD, GOOD, WARNING, Column, graph, stat, table

_STATES = {0: ("Running", GOOD), 1: ("Dry run", "blue"), 2: ("Paused", WARNING), 3: ("Stopped by failures", BAD)}


def _repairs(matchers: str = "") -> str:
    """Every replica serves the same figures."""
    series = f"nvidia_remediator_repair_phase_start_timestamp_seconds{{{NODE}{matchers}}}"
    return f"max by (node, repair, checks, phase, reason, held) ({series})"


def _count(matchers: str) -> str:
    """Zero while a controller answers, and no data while none does."""
    return f"sum({_repairs(matchers)} > bool 0) or 0 * max(nvidia_remediator_budget_nodes{{{CLUSTER}}})"


def build() -> Dashboard:
    state = " or ".join(
        [
            f"3 * max(nvidia_remediator_fleet_stopped{{{CLUSTER}}} == 1)",
            f"2 * max(nvidia_remediator_fleet_paused{{{CLUSTER}}} == 1)",
            f"max(nvidia_remediator_dry_run{{{CLUSTER}}} and nvidia_remediator_fleet_paused{{{CLUSTER}}})",
        ]
    )
    headline = [
        stat("Remediator", "Whether repairs may begin. No data means that it is off, or down.", state, words=_STATES),
        stat("To approve", "Repairs that wait for a person.", _count(', phase="AwaitingApproval"'), alarm=WARNING),
        stat("Queued", "Repairs that wait for jobs, the budget, a window or a resume.", _count(', phase="Queued"')),
        stat(
            "Under way", "Nodes being drained, repaired or verified.", _count(', phase=~"Draining|Repairing|Verifying"')
        ),
        stat("Failed", "Nodes whose latest repair failed.", _count(', phase="Failed"'), alarm=BAD),
        stat("Held", "Those of them that wait to be released.", _count(', phase="Failed", held="true"'), alarm=BAD),
    ]
    fences = f"max by (node, repair, checks, state) (nvidia_remediator_node_fence{{{CLUSTER}}})"
    given_up = f"max by (node, repair, reason, hand_over) (nvidia_remediator_node_given_up{{{CLUSTER}}})"
    rows = f"1000 * {_repairs()}"
    latest = table(
        "Latest repair of each node",
        "A finished repair stays for a day, or while it holds its node. `kubectl describe gpurepair` has the rest.",
        rows,
        [
            Column("Node", "node", link=TO_NODE),
            Column("GpuRepair", "repair"),
            Column("Checks", "checks"),
            Column("Phase", "phase"),
            Column("Reason", "reason"),
            Column("Held", "held", width=80),
            Column("Since", query=rows, unit="dateTimeFromNow"),
        ],
        sort="Since",
        descending=True,
    )
    out_of_service = [
        table(
            "Nodes with a confirmed fault",
            "Fenced and Cordoned nodes take no new jobs. OverCap and OnlyNode ones still do.",
            fences,
            [
                Column("Node", "node", link=TO_NODE),
                Column("New work", "state"),
                Column("Faults", "checks"),
                Column("GpuRepair", "repair"),
            ],
            sort="Node",
        ),
        table(
            "Nodes given up",
            "No repair is left to try on them. Their hand-over is off, waiting or done.",
            given_up,
            [
                Column("Node", "node", link=TO_NODE),
                Column("Hand-over", "hand_over"),
                Column("Reason", "reason"),
                Column("GpuRepair", "repair"),
            ],
            sort="Node",
        ),
    ]
    fence = [
        graph(
            "Fence",
            "Faulty nodes that take no new jobs. Those over the cap still take them.",
            "none",
            {
                "Fenced": f"max(nvidia_remediator_fenced_nodes{{{CLUSTER}}})",
                "Over the cap": f"max(nvidia_remediator_unfenced_nodes{{{CLUSTER}}})",
                "Waiting for their jobs": f"max(nvidia_remediator_repairs_waiting_for_jobs{{{CLUSTER}}})",
            },
            {"Cap": f"max(nvidia_remediator_fence_cap_nodes{{{CLUSTER}}})"},
        ),
        graph(
            "Hand-overs",
            "Nodes that were given up, by how far their hand-over is. One that is done goes when it is replaced.",
            "none",
            {
                "{{hand_over}}": "count by (hand_over) "
                f"(group by (node, hand_over) (nvidia_remediator_node_given_up{{{CLUSTER}}}))"
            },
        ),
    ]
    fleet = [
        graph(
            "Budget",
            "Nodes cordoned for a repair. A line that rests on the limit may be a node that never came back.",
            "none",
            {"Disrupted": f"max(nvidia_remediator_disrupted_nodes{{{CLUSTER}}})"},
            {"Budget": f"max(nvidia_remediator_budget_nodes{{{CLUSTER}}})"},
        ),
        graph(
            "Open repairs",
            "A queue that only grows needs a larger budget, or a person.",
            "none",
            {
                "{{phase}}": "max by (phase) (nvidia_remediator_repairs"
                f'{{{CLUSTER}, phase=~"Pending|AwaitingApproval|Queued|Draining|Repairing|Verifying"}})'
            },
        ),
    ]
    flow = [
        graph(
            "Repairs finished in the last hour",
            "Many NotNeeded point to an alert that is too eager.",
            "none",
            {"{{phase}}": f"sum by (phase) (increase(nvidia_remediator_repairs_finished_total{{{CLUSTER}}}[1h]))"},
        ),
        graph(
            "Alerts received in the last hour",
            "By what came of them. unknown_node means that the alerts' node label is missing, or is no Node's name.",
            "none",
            {"{{outcome}}": f"sum by (outcome) (increase(nvidia_remediator_alerts_total{{{CLUSTER}}}[1h]))"},
        ),
    ]
    return layout.dashboard(
        "nvidia-gpu-repairs",
        "NVIDIA GPU / Repairs",
        "What the remediator is doing, and what waits for a person.",
        [layout.node_variable().multi(True).include_all(True).all_value(".*")],
        {
            "": [(4, headline), (10, [latest])],
            "The whole fleet": [(8, fleet), (8, fence), (8, out_of_service), (8, flow)],
        },
    )
