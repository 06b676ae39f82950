"""One node: what is wrong with it, and which of its GPUs differs from the rest."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import hardware, health, layout
from dashboards.health import NODE, SEVERITIES, TO_GPU, UP, WORST, or_else, throttled
from dashboards.panels import BAD, GOOD, RATIO, WARNING, Column, graph, stat, table, timeline

# A lost GPU has no info series any more, so its name and index are remembered for a while.
_IDENTITY = (
    f"topk by (node, uuid) (1, group by (node, uuid, index, name) (nvidia_smi_gpu_info{{{NODE}}}) or on (node, uuid) "
    f"group by (node, uuid, index, name) (present_over_time(nvidia_smi_gpu_info{{{NODE}}}[6h])))"
)
_INDEX = f"topk by (node, uuid) (1, group by (node, uuid, index) (nvidia_smi_gpu_info{{{NODE}}}))"


def _each(metric: str) -> str:
    return f"max by (node, uuid) (nvidia_smi_{metric}{{{NODE}}})"


def _by_gpu(title: str, description: str, unit: str, query: str) -> timeseries.Panel:
    return graph(
        title, description, unit, {"GPU {{index}}": f"({query}) * on (node, uuid) group_left (index) {_INDEX}"}
    )


_MEMORY = f"{_each('memory_used_bytes')} / {_each('memory_total_bytes')}"


def build() -> Dashboard:
    headline = [
        stat("State", "The node's worst problem, as of now.", f"max({WORST})", words=SEVERITIES),
        stat("Working GPUs", "GPUs that answered the last collection.", f"sum({_each('gpu_up')})"),
        stat("GPUs on the bus", "What the PCI bus shows, driver or no driver.", f"max(nvidia_host_gpus{{{NODE}}})"),
        stat("Utilisation", "The mean over the GPUs.", f"avg({_each('utilization_gpu_ratio')})", RATIO),
        stat("Hottest GPU", "The highest core temperature.", f"max({_each('temperature_gpu')})", "celsius"),
        stat("Power", "The sum over the GPUs.", f"sum({_each('power_draw_watts')})", "watt"),
    ]
    rows = (
        f"max by (node, uuid, pci_bus_id) (nvidia_smi_gpu_up{{{NODE}}}) * on (node, uuid) group_left (index, name) "
        f"({_IDENTITY} or on (node, uuid) group by (node, uuid) (nvidia_smi_gpu_up{{{NODE}}}))"
    )
    gpus = table(
        "GPUs",
        "A GPU in MIG mode reports no utilisation; its instances are further down.",
        rows,
        [
            Column("GPU", "index", link=TO_GPU, width=80),
            Column("State", query=rows, words=UP, width=100),
            Column("Model", "name"),
            Column("Utilisation", query=_each("utilization_gpu_ratio"), unit=RATIO),
            Column("Memory used", query=_MEMORY, unit=RATIO),
            Column("Temperature", query=_each("temperature_gpu"), unit="celsius"),
            Column("Power", query=_each("power_draw_watts"), unit="watt"),
            Column("Address", "pci_bus_id"),
            Column("UUID", "uuid", link=TO_GPU),
            Column("Node", "node", hidden=True),
        ],
        sort="Address",
    )
    slowed = throttled("(hw_slowdown|hw_thermal_slowdown|hw_power_brake_slowdown|sw_thermal_slowdown)", NODE)
    compared = [
        _by_gpu("Utilisation", "The share of time in which a kernel ran.", RATIO, _each("utilization_gpu_ratio")),
        _by_gpu("Memory used", "Allocated, whether or not it is in use.", RATIO, _MEMORY),
        _by_gpu("Power", "In a synchronous job, a GPU that draws less is waiting.", "watt", _each("power_draw_watts")),
        _by_gpu("Temperature", "Of the core.", "celsius", _each("temperature_gpu")),
        _by_gpu("SM clock", "One slow GPU holds a whole job back.", "hertz", _each("clocks_current_sm_clock_hz")),
        timeline(
            "Slowed by heat or power",
            "Running at the power limit is normal, and not shown.",
            {"GPU {{index}}": f"max by (node, uuid) ({slowed}) * on (node, uuid) group_left (index) {_INDEX}"},
            {0: ("no", GOOD), 1: ("slowed", BAD)},
        ),
    ]
    checks = timeline(
        "Checks",
        "Every check that applies to this node. A gap means that it did not apply, or that the exporter was down.",
        {
            "{{check}}": f"3 * max by (check) (nvidia_host_check_warning{{{NODE}}}) "
            f"or 2 * max by (check) (nvidia_host_check_failed{{{NODE}}}) "
            f"or max by (check) (nvidia_host_check_unknown{{{NODE}}} == 1)"
        },
        {0: ("pass", GOOD), 1: ("unknown", WARNING), 2: ("FAIL", BAD), 3: ("warning", "blue")},
    )
    versions = timeline(
        "Versions",
        "What changed, and when. module_loaded, module_on_disk, libraries and fabric_manager should agree.",
        {"{{component}} {{version}}": f"group by (component, version) (nvidia_host_component_info{{{NODE}}})"},
        {1: ("present", "blue")},
    )

    def mig(metric: str) -> str:
        return f"max by (node, uuid, gpu_instance_id) (nvidia_smi_mig_{metric}{{{NODE}}})"

    mig_memory = f"{mig('memory_used_bytes')} / {mig('memory_total_bytes')}"
    profiles = f"group by (node, uuid, gpu_instance_id, profile) (nvidia_smi_mig_info{{{NODE}}})"
    instances = table(
        "MIG instances",
        "Needs the NVML backend. Activity needs Hopper or later.",
        or_else(profiles, f"nvidia_smi_mig_mode_current{{{NODE}}} == 0", "profile", "none"),
        [
            Column("UUID", "uuid", link=TO_GPU),
            Column("Instance", "gpu_instance_id"),
            Column("Profile", "profile"),
            Column("SM activity", query=mig("sm_activity_ratio"), unit=RATIO),
            Column("Memory used", query=mig_memory, unit=RATIO),
            Column("Node", "node", hidden=True),
        ],
        sort="UUID",
    )
    monitor = [
        graph(
            "Collection time",
            "How long the driver takes to answer. It often slows down before it hangs.",
            "s",
            {"Collection": f"max(nvidia_smi_last_collect_duration_seconds{{{NODE}}})"},
        ),
        timeline(
            "What the monitor can see",
            "While a line is red or absent, the panels that rest on it are incomplete.",
            {
                "All GPUs": f"min(nvidia_smi_last_collect_success{{{NODE}}})",
                "Kernel log": f"min(nvidia_host_kernel_log_readable{{{NODE}}})",
            },
            {1: ("read", GOOD), 0: ("not read", BAD)},
        ),
    ]
    return layout.dashboard(
        layout.NODE,
        "NVIDIA GPU / Node",
        "One node: its problems, its GPUs side by side, and its driver stack.",
        [layout.node_variable()],
        {
            "": [(4, headline), (6, [health.problem_table()]), (10, [gpus]), (6, [health.xid_table(NODE)])],
            "GPUs side by side": [(8, compared[:3]), (8, compared[3:])],
            "Driver stack": [(14, [checks, versions])],
            **hardware.sections(),
            "MIG": [(7, [instances])],
            "The monitor itself": [(6, monitor)],
        },
    )
