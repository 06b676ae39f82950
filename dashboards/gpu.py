"""One GPU: is it well, what holds it back, and what to write in the vendor's ticket."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import health, layout
from dashboards.health import NODE, TO_NODE, UP, throttled
from dashboards.panels import BAD, GOOD, RATIO, WARNING, Column, graph, stat, table, timeline

_GPU = f'{NODE}, uuid=~"$gpu"'
_RECOVERY_ACTIONS = {
    0: ("none", GOOD),
    1: ("reset", BAD),
    2: ("reboot", BAD),
    3: ("drain P2P", WARNING),
    4: ("drain and reset", BAD),
    5: ("recover IMEX", BAD),
    6: ("bus reset", BAD),
    7: ("system reboot", BAD),
}
_CLOCK_REASONS = {
    "Power limit": "sw_power_cap",
    "Heat, by the driver": "sw_thermal_slowdown",
    "Heat, by the hardware": "hw_thermal_slowdown",
    "Any hardware slowdown": "hw_slowdown",
    "Power brake": "hw_power_brake_slowdown",
}


def _value(metric: str) -> str:
    """One line, however often the exporter's pod was replaced."""
    return f"max(nvidia_smi_{metric}{{{_GPU}}})"


def _lines(metrics: dict[str, str]) -> dict[str, str]:
    return {legend: _value(metric) for legend, metric in metrics.items()}


def build() -> Dashboard:
    headline = [
        stat("State", "Whether the GPU answered the last collection.", _value("gpu_up"), words=UP),
        stat(
            "Recovery action",
            "What the driver itself asks for. Needs driver 570 or later.",
            _value("gpu_recovery_action"),
            words=_RECOVERY_ACTIONS,
        ),
        stat("Utilisation", "Not reported in MIG mode.", _value("utilization_gpu_ratio"), RATIO),
        stat("Memory used", "Allocated, whether or not it is in use.", _value("memory_used_bytes"), "bytes"),
        stat("Temperature", "Of the core.", _value("temperature_gpu"), "celsius"),
        stat("Power", "Of the whole board.", _value("power_draw_watts"), "watt"),
    ]
    identity = table(
        "Identity",
        "What a vendor's ticket asks for. It is taken from the whole time range, so it outlasts a lost GPU.",
        "group by (node, index, name, serial, pci_bus_id, vbios_version, driver_version, uuid) "
        f"(present_over_time(nvidia_smi_gpu_info{{{_GPU}}}[$__range]))",
        [
            Column("Node", "node", link=TO_NODE),
            Column("GPU", "index", width=80),
            Column("Model", "name"),
            Column("Serial", "serial"),
            Column("Address", "pci_bus_id"),
            Column("VBIOS", "vbios_version"),
            Column("Driver", "driver_version"),
            Column("UUID", "uuid", width=320),
        ],
        sort="Driver",
    )
    activity = {
        "Any kernel": "utilization_gpu_ratio",
        "SMs": "sm_activity_ratio",
        "Tensor cores": "tensor_activity_ratio",
        "Memory interface": "utilization_memory_ratio",
    }
    work = [
        graph(
            "Activity",
            "One small kernel keeps the first line at 100%. SMs and tensor cores (Hopper or later) show the real load.",
            RATIO,
            _lines(activity),
        ),
        graph(
            "Memory",
            "A steady climb to the total is a leak.",
            "bytes",
            _lines({"Used": "memory_used_bytes"}),
            _lines({"Total": "memory_total_bytes"}),
        ),
    ]
    limits = [
        graph(
            "SM clock",
            "It also falls when the GPU is idle.",
            "hertz",
            _lines({"Current": "clocks_current_sm_clock_hz"}),
            _lines({"Maximum": "clocks_max_sm_clock_hz"}),
        ),
        timeline(
            "Why the clock is lowered",
            "The power limit is normal under load. The others are not.",
            {legend: f"max({throttled(reason, _GPU)})" for legend, reason in _CLOCK_REASONS.items()},
            {0: ("no", GOOD), 1: ("yes", WARNING)},
        ),
        graph(
            "Power",
            "Of the whole board.",
            "watt",
            _lines({"Draw": "power_draw_watts"}),
            _lines({"Limit": "enforced_power_limit_watts"}),
        ),
        graph(
            "Temperature",
            "Only GPUs with HBM report the memory's. The margin is 0 at the highest operating temperature.",
            "celsius",
            _lines({"Core": "temperature_gpu", "Memory": "temperature_memory", "Margin": "temperature_gpu_tlimit"}),
        ),
    ]
    links = [
        graph(
            "PCIe traffic",
            "Needs the NVML backend and, before Hopper, --collect.pcie-throughput.",
            "Bps",
            _lines({"Sent": "pcie_throughput_tx_bytes_per_second", "Received": "pcie_throughput_rx_bytes_per_second"}),
        ),
        graph(
            "NVLink traffic",
            "Needs the NVML backend, and Hopper or later.",
            "Bps",
            _lines(
                {"Sent": "nvlink_throughput_tx_bytes_per_second", "Received": "nvlink_throughput_rx_bytes_per_second"}
            ),
        ),
        graph(
            "PCIe link",
            "An idle GPU lowers its generation. Missing lanes under load mean a bad slot or riser.",
            "none",
            _lines({"Lanes": "pcie_link_width_current", "Generation": "pcie_link_gen_current"}),
            _lines({"Most lanes": "pcie_link_width_max"}),
        ),
    ]

    def rise(metric: str, *labels: str) -> str:
        """The largest of the pods' figures, since they all read one counter."""
        return f"max by ({', '.join(labels)}) (increase(nvidia_smi_{metric}{{{_GPU}}}[$__rate_interval]))"

    states = f"nvidia_smi_nvlink_up{{{_GPU}}}"
    link_health = [
        graph(
            "NVLinks up",
            "A step down is a fault. Links that were never cabled stay down.",
            "none",
            {"Up": f"sum(max by (link) ({states})) or max(nvidia_smi_nvlinks_up{{{_GPU}}})"},
            {"Present": f"count(group by (link) ({states})) or max(nvidia_smi_nvlinks{{{_GPU}}})"},
        ),
        graph(
            "New link errors",
            "A link sends damaged packets again, so errors cost speed before they cost a job.",
            "none",
            {
                "NVLink {{type}}": f"sum by (type) ({rise('nvlink_errors_total', 'link', 'type')})",
                "PCIe replay": rise("pcie_replays_total"),
            },
        ),
    ]
    memory = [
        graph(
            "ECC errors",
            "Since the driver loaded. Corrected errors are harmless unless they keep climbing.",
            "none",
            _lines(
                {
                    "Uncorrectable": "ecc_errors_uncorrected_volatile_total",
                    "Corrected": "ecc_errors_corrected_volatile_total",
                }
            ),
        ),
        graph(
            "Remapped rows",
            "Memory rows replaced by spares, over the GPU's life. Ampere and later.",
            "none",
            _lines(
                {
                    "After uncorrectable errors": "remapped_rows_uncorrectable",
                    "After corrected errors": "remapped_rows_correctable",
                }
            ),
        ),
    ]
    chooser = layout.variable("gpu", "GPU", f"query_result(group by (pci_bus_id, uuid) (nvidia_smi_gpu_up{{{NODE}}}))")
    return layout.dashboard(
        layout.GPU,
        "NVIDIA GPU / GPU detail",
        "One GPU: its health, its load and what limits it.",
        [layout.node_variable(), chooser.regex('/pci_bus_id="(?<text>[^"]+)".*uuid="(?<value>[^"]+)"/')],
        {
            "": [(4, headline), (4, [identity]), (5, [health.problem_table(_GPU)]), (5, [health.xid_table(_GPU)])],
            "Work": [(8, work)],
            "What limits it": [(8, limits[:2]), (8, limits[2:])],
            "Links": [(8, links), (8, link_health)],
            "Memory health": [(8, memory)],
        },
    )
