"""Which nodes are broken, why, since when, and what differs between them."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import health, layout
from dashboards.health import CRITICAL, MINOR, NODE, SEVERITIES, TO_NODE, WORST, labelled, or_else
from dashboards.panels import BAD, RATIO, WARNING, Column, graph, stat, table

_UP = f"max by (node, uuid) (nvidia_smi_gpu_up{{{NODE}}})"
_SPREAD = f"count by (component, version) (group by (node, component, version) (nvidia_host_component_info{{{NODE}}}))"


def _per_gpu(metric: str) -> str:
    """A GPU counts once, also while two pods overlap."""
    return f"max by (node, uuid) (nvidia_smi_{metric}{{{NODE}}})"


def _nodes() -> str:
    """Each node's worst problem, with its versions as labels."""
    query = WORST
    for label, component in {"driver": "module_loaded", "toolkit": "toolkit", "kernel": "kernel"}.items():
        info = labelled(f'nvidia_host_component_info{{{NODE}, component="{component}"}}', label, "$1", "version")
        version = f"topk by (node) (1, group by (node, {label}) ({info})) or on (node) group by (node) (up{{{NODE}}})"
        query = f"{query}\n* on (node) group_left ({label}) ({version})"
    return query


def build() -> Dashboard:
    headline = [
        stat("Broken nodes", "Nodes with a critical problem.", f"sum({WORST} == bool {CRITICAL})", alarm=BAD),
        stat(
            "Degraded nodes",
            "Nodes whose worst problem can wait until morning, or that are not fully monitored.",
            f"sum({WORST} == bool {MINOR})",
            alarm=WARNING,
        ),
        stat("Lost GPUs", "GPUs that the driver lists, but that do not answer.", f"sum({_UP} == bool 0)", alarm=BAD),
        stat("Working GPUs", "GPUs that answered the last collection.", f"sum({_UP})"),
        stat("GPU nodes", "Nodes that have a GPU.", f"count({health.NODES})"),
        stat(
            "Driver versions",
            "How many different versions of the kernel module are loaded.",
            f'count(group by (version) (nvidia_host_component_info{{{NODE}, component="module_loaded"}}))',
        ),
    ]
    onset = graph(
        "Nodes by problem",
        "When it began, and how far it has spread. Many nodes at once point to an upgrade, not to hardware.",
        "none",
        {
            "{{problem}}": or_else(
                f"count by (problem) (group by (node, problem) (\n{health.PROBLEMS}\n))",
                health.NODES,
                "problem",
                "none",
            )
        },
    )
    rows = _nodes()
    nodes = table(
        "Nodes",
        "Every node, the worst first. Filter a version column to find the odd ones out.",
        rows,
        [
            Column("State", query=rows, words=SEVERITIES, width=110),
            Column("Node", "node", link=TO_NODE),
            Column("Warnings", query=f"count by (node) (nvidia_host_check_warning{{{NODE}}}) or 0 * {health.NODES}"),
            Column("Working GPUs", query=f"sum by (node) ({_UP})"),
            Column("On the bus", query=f"max by (node) (nvidia_host_gpus{{{NODE}}} > 0)"),
            Column("Utilisation", query=f"avg by (node) ({_per_gpu('utilization_gpu_ratio')})", unit=RATIO),
            Column("Hottest", query=f"max by (node) ({_per_gpu('temperature_gpu')})", unit="celsius"),
            Column("Driver", "driver"),
            Column("Toolkit", "toolkit"),
            Column("Kernel", "kernel"),
        ],
        sort="State",
        descending=True,
    )
    spread = table(
        "Version spread",
        "How many nodes run each version of each component. A uniform fleet has one row a component.",
        _SPREAD,
        [Column("Component", "component"), Column("Version", "version"), Column("Nodes", query=_SPREAD)],
        sort="Component",
    )
    rollout = graph(
        "Loaded driver",
        "Nodes by the version of their loaded module. A rollout shows as two lines that cross.",
        "none",
        {
            "{{version}}": "count by (version) (group by (node, version) "
            f'(nvidia_host_component_info{{{NODE}, component="module_loaded"}}))'
        },
    )
    utilisation, temperature = _per_gpu("utilization_gpu_ratio"), _per_gpu("temperature_gpu")
    memory = f"sum({_per_gpu('memory_used_bytes')}) / sum({_per_gpu('memory_total_bytes')})"
    load = [
        graph(
            "Utilisation",
            "The mean over all GPUs. Those in MIG mode report no utilisation.",
            RATIO,
            {"GPU": f"avg({utilisation})", "Memory used": memory},
        ),
        graph("Power", "The sum over all GPUs.", "watt", {"Draw": f"sum({_per_gpu('power_draw_watts')})"}),
        graph(
            "Temperature",
            "If only the hottest rises, suspect a fan. If the median does too, suspect the room.",
            "celsius",
            {"Hottest": f"max({temperature})", "Median": f"quantile(0.5, {temperature})"},
        ),
    ]
    return layout.dashboard(
        layout.FLEET,
        "NVIDIA GPU / Fleet health",
        "Which GPU nodes are broken, and why.",
        [layout.node_variable().multi(True).include_all(True).all_value(".*")],
        {
            "": [(4, headline), (8, [health.problem_table()]), (7, [health.xid_table(NODE)]), (7, [onset])],
            "Nodes and versions": [(10, [nodes]), (10, [spread, rollout])],
            "Load": [(8, load)],
        },
    )
