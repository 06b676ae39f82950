"""How much GPU time was lost, to what, how long repairs took, and which GPUs keep failing."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import layout
from dashboards.health import NODE, TO_GPU, TO_NODE, or_else
from dashboards.panels import RATIO, WARNING, Column, graph, stat, table

_EXPECTED = f"node:nvidia_gpus_expected:count{{{NODE}}}"
_AVAILABLE = f"node:nvidia_gpus_available:count{{{NODE}}}"
_UNAVAILABLE = f"node:nvidia_gpus_unavailable:count{{{NODE}}}"
_OUTAGES = f"node:nvidia_gpu_outage_duration:seconds{{{NODE}}}"
_GPU = "node, pci_bus_id, serial, uuid"
_REPAIRS = f"(max by ({_GPU}, run) (nvidia_host_gpu_repair_timestamp_seconds{{{NODE}}}) > time() - $__range_s)"


def _total(series: str, labels: str = "", over_time: str = "sum") -> str:
    return f"sum by ({labels}) ({over_time}_over_time({series}[$__range]))"


def _availability(labels: str = "") -> str:
    return f"{_total(_AVAILABLE, labels)} / {_total(_EXPECTED, labels)}"


def _hours_lost(labels: str = "") -> str:
    """The rules record one sample a minute."""
    return f"{_total(_UNAVAILABLE, labels)} / 60"


def _or_zero(query: str, labels: str = "") -> str:
    """Zero where the rules record something, so that "no data" keeps meaning that they do not."""
    return f"{query} or 0 * {_total(_EXPECTED, labels, 'last')}"


def _time_to_repair(labels: str = "") -> str:
    return _or_zero(f"{_total(_OUTAGES, labels)} / {_total(_OUTAGES, labels, 'count')}", labels)


def build() -> Dashboard:
    repairs = f"count by ({_GPU}) {_REPAIRS}"
    headline = [
        stat(
            "Availability",
            "The share of GPU time in which a GPU answered and its node took new work. An absent GPU is unavailable. "
            "No data means that the recording rules are not loaded.",
            _availability(),
            RATIO,
        ).decimals(2),
        stat("GPU hours lost", "Within the time range.", _or_zero(_hours_lost()), "short"),
        stat("Outages ended", "Times that a node got all its GPUs back.", _or_zero(_total(_OUTAGES, "", "count"))),
        stat(
            "Mean time to repair",
            "From a node's first unavailable GPU until all were back. An outage that still lasts is not in it.",
            _time_to_repair(),
            "s",
        ),
        stat(
            "Repeat offenders",
            "GPUs that were reset or rebooted more than once in the time range, for faults of their own.",
            f"count({repairs} > 1) or 0 * group(nvidia_host_gpus{{{NODE}}})",
            alarm=WARNING,
        ),
    ]
    over_time = graph(
        "Unavailable GPUs",
        "A node that is held, under repair or fenced counts with all its GPUs. A lost GPU is listed and does not "
        "answer. An absent one is not reported at all.",
        "none",
        {"{{state}}": or_else(f"sum by (state) ({_UNAVAILABLE})", _EXPECTED, "state", "none")},
    )
    lost = or_else(_hours_lost("state, cause"), f"last_over_time({_EXPECTED}[$__range])", "cause", "none")
    causes = table(
        "GPU hours lost by cause",
        "Where the remediator has the node, the cause is the checks that its GpuRepair is for.",
        lost,
        [Column("Cause", "cause"), Column("State", "state"), Column("GPU hours", query=lost, unit="short")],
        sort="GPU hours",
        descending=True,
    )
    by_node = _or_zero(_hours_lost("node"), "node")
    nodes = table(
        "Nodes",
        "Those that have lost the most come first.",
        by_node,
        [
            Column("Node", "node", link=TO_NODE),
            Column("GPU hours lost", query=by_node, unit="short"),
            Column("Availability", query=f"100 * {_availability('node')}", unit="percent"),
            Column("Outages ended", query=_or_zero(_total(_OUTAGES, "node", "count"), "node")),
            Column("Mean time to repair", query=_time_to_repair("node"), unit="s"),
        ],
        sort="GPU hours lost",
        descending=True,
    )
    repaired = or_else(repairs, f"nvidia_host_gpus{{{NODE}}}", "serial", "none")
    offenders = table(
        "Resets and reboots by GPU",
        "Only those for a GPU's own faults. On its node, `nvidia-gpu-remediator history --gpus` has the evidence.",
        repaired,
        [
            Column("Serial", "serial"),
            Column("Repairs", query=repaired),
            Column("Node", "node", link=TO_NODE),
            Column("Address", "pci_bus_id"),
            Column("UUID", "uuid", link=TO_GPU),
        ],
        sort="Repairs",
        descending=True,
    )
    return layout.dashboard(
        "nvidia-gpu-reliability",
        "NVIDIA GPU / Reliability",
        "How much GPU time was lost, and why. Needs the chart's recording rules.",
        [layout.node_variable().multi(True).include_all(True).all_value(".*")],
        {"": [(4, headline), (8, [over_time, causes]), (10, [nodes])], "Repeat offenders": [(8, [offenders])]},
        time_range="7d",
        refresh="15m",
    )
