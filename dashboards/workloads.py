"""Who holds the GPUs, how much of that is used, and who was hit by a fault.

A Slurm job has its account as its `namespace`, and job-ID as its `pod`, so the same queries serve it.
"""

from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import layout
from dashboards.health import NODE, TO_GPU, TO_NODE, labelled, or_else
from dashboards.panels import PLAIN, RATIO, Column, graph, stat, table

# A whole GPU's series have no gpu_instance_id, so they match the allocations that have none.
_DEVICE = "uuid, gpu_instance_id"
_HOLDING = f"node, {_DEVICE}, namespace, pod, user, partition"
_EVERYONE = f"nvidia_smi_gpu_allocation_info{{{NODE}}}"
_CHOSEN = f'nvidia_smi_gpu_allocation_info{{{NODE}, namespace=~"$namespace"}}'
_HELD = f"group by ({_HOLDING}) ({_CHOSEN})"
_ANSWERING = f"nvidia_smi_gpu_allocations_last_collect_success{{{NODE}}} == 1"


def _total(gpus: str) -> str:
    """0 where the kubelet answers and names no pod, so that "no data" keeps meaning "not known"."""
    return f"sum({gpus}) or 0 * group({_ANSWERING} or {_EVERYONE})"


def _of_device(whole: str, mig: str) -> str:
    return f"max by ({_DEVICE}) (nvidia_smi_{whole}{{{NODE}}} or nvidia_smi_{mig}{{{NODE}}})"


_GPUS = f"group by (uuid) (nvidia_smi_gpu_up{{{NODE}}})"
_SIZE = (
    f"({_GPUS} or max by ({_DEVICE}) (nvidia_smi_mig_memory_total_bytes{{{NODE}}})"
    f" / on (uuid) group_left max by (uuid) (nvidia_smi_memory_total_bytes{{{NODE}}}))"
)
_SHARE = (
    f"({_HELD}\n/ on ({_DEVICE}) group_left count by ({_DEVICE}) (group by ({_HOLDING}) ({_EVERYONE}))"
    f"\n* on ({_DEVICE}) group_left () {_SIZE})"
)
"""How many GPUs a pod holds. Pods on one device split it evenly; a MIG instance counts by its memory."""
_BUSY = _of_device("utilization_gpu_ratio", "mig_graphics_activity_ratio")
_USED = f"({_SHARE}\n* on ({_DEVICE}) group_left {_BUSY})"
_IDLE = f"({_SHARE}\nand on ({_DEVICE}) {_BUSY} < 0.01)"


def _hours(gpus: str, labels: str) -> str:
    return f"sum_over_time((sum by ({labels}) ({gpus}))[$__range:$__interval]) * $__interval_ms / 3600000"


def _hours_table(title: str, *names: str) -> tables.Panel:
    labels = ", ".join(name.lower() for name in names)
    held = _hours(_SHARE, labels)
    return table(
        title,
        "Within the time range. Used is weighted by utilisation; idle is the time below 1 %.",
        held,
        [
            *(Column(name, name.lower()) for name in names),
            Column("GPU hours held", query=held, unit="short"),
            Column("Used", query=_hours(_USED, labels), unit="short"),
            Column("Idle", query=f"{_hours(_IDLE, labels)} or 0 * {held}", unit="short"),
        ],
        sort="Idle",
        descending=True,
    )


def _faults_table() -> tables.Panel:
    def recent_xid(source: str) -> str:
        last_seen = f"nvidia_{source}_xid_last_timestamp_seconds{{{NODE}}}"
        return labelled(f"time() - {last_seen} < 120 + $__interval_ms / 1000", "fault", "Xid $1", "xid")

    faults = " or ".join(
        [
            recent_xid("smi"),
            recent_xid("host"),
            labelled(f"nvidia_smi_gpu_up{{{NODE}}} == 0", "fault", "GPU lost"),
            labelled(f"nvidia_smi_gpu_recovery_action{{{NODE}}} > 0", "fault", "recovery requested"),
        ]
    )
    # A fault may kill its pod at once, so look back, and over a long time range by a whole step.
    holders = " or ".join(f"present_over_time({_CHOSEN}[{span}])" for span in ("2m", "$__interval"))
    # One fault a GPU, or the join would be many to many.
    hit = (
        f"group by (node, uuid, namespace, pod) ({holders})"
        f"\n* on (uuid) group_left (fault) topk by (uuid) (1, group by (uuid, fault) ({faults}))"
    )
    since = f"min_over_time(({hit} * time() * 1000)[$__range:$__interval])"
    rows = or_else(since, f"{_ANSWERING} or {_EVERYONE}", "fault", "none")
    return table(
        "Pods on a GPU when it faulted",
        "Each pod that held a GPU within a few minutes of a fault; a shorter time range narrows that down. It may be "
        "the victim, not the cause.",
        rows,
        [
            Column("Since", query=rows, unit="dateTimeAsIso", words={0: ("-", PLAIN)}, width=180),
            Column("Fault", "fault"),
            Column("Namespace", "namespace"),
            Column("Pod", "pod"),
            Column("Node", "node", link=TO_NODE),
            Column("UUID", "uuid", link=TO_GPU),
        ],
        sort="Since",
        descending=True,
    )


def build() -> Dashboard:
    headline = [
        stat("GPUs held", "By the chosen namespaces. A shared GPU counts once.", _total(_SHARE), "short"),
        stat(
            "GPUs' worth used",
            "What is held, weighted by its utilisation.",
            f"sum({_USED}) or ({_total(_SHARE)}) == 0",
            "short",
        ),
        stat("Held but idle", "GPUs below 1 % utilisation.", _total(_IDLE), "short"),
        stat(
            "Free GPUs",
            "Working GPUs of which no pod holds any part, on the nodes whose kubelet or Slurm answers.",
            _total(
                f"max by (node, uuid) (nvidia_smi_gpu_up{{{NODE}}}) unless on (uuid) {_EVERYONE}"
                f" and on (node) {_ANSWERING}"
            ),
            "short",
        ),
    ]
    by_namespace = [
        graph(title, description, "short", {"{{namespace}}": f"sum by (namespace) ({gpus})"})
        for title, description, gpus in (
            ("GPUs held", "Pods that share a GPU split it evenly.", _SHARE),
            ("GPUs' worth used", "The gap to the left-hand graph is paid for and not used.", _USED),
        )
    ]

    def of_holder(whole: str, mig: str) -> str:
        return f"{_HELD} * on ({_DEVICE}) group_left {_of_device(whole, mig)}"

    now = table(
        "Pods now",
        "The figures are the device's, so pods that share one show the same. SM and tensor activity need Hopper.",
        _HELD,
        [
            Column("Namespace", "namespace"),
            Column("Pod", "pod"),
            Column("User", "user"),
            Column("Partition", "partition"),
            Column("Node", "node", link=TO_NODE),
            Column("UUID", "uuid", link=TO_GPU, width=150),
            Column("MIG instance", "gpu_instance_id", width=120),
            Column("Utilisation", query=f"{_HELD} * on ({_DEVICE}) group_left {_BUSY}", unit=RATIO),
            Column("SM activity", query=of_holder("sm_activity_ratio", "mig_sm_activity_ratio"), unit=RATIO),
            Column("Tensor", query=of_holder("tensor_activity_ratio", "mig_tensor_activity_ratio"), unit=RATIO),
            Column("Memory", query=of_holder("memory_used_bytes", "mig_memory_used_bytes"), unit="bytes"),
        ],
        sort="Utilisation",
    )
    namespaces = layout.variable(
        "namespace",
        "Namespace or account",
        f"label_values(nvidia_smi_gpu_allocation_info{{{layout.CLUSTER}}}, namespace)",
    )
    return layout.dashboard(
        "nvidia-gpu-workloads",
        "NVIDIA GPU / Workloads",
        "Who holds the GPUs, and how well they use them. Needs host.podResources.enabled, or --collect.slurm. "
        "A Slurm job is shown as a pod, in the namespace of its account.",
        [each.multi(True).include_all(True).all_value(".*") for each in (layout.node_variable(), namespaces)],
        {
            "": [(4, headline), (8, by_namespace), (7, [_faults_table()])],
            "GPU hours": [
                (10, [_hours_table("By namespace", "Namespace"), _hours_table("By pod", "Namespace", "Pod")])
            ],
            "Now": [(12, [now])],
        },
    )
