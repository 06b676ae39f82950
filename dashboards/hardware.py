"""The node dashboard's rows for the machine around the GPUs. "What is wrong" and "Checks" give the verdicts."""

from dashboards.health import NODE, or_else
from dashboards.layout import Line
from dashboards.panels import BAD, GOOD, WARNING, Column, graph, table, timeline


def _rises(metric: str, labels: str) -> str:
    """Leave out the series that stand still, which on a healthy node is nearly all of them."""
    rises = f"max by ({labels}) (increase(nvidia_host_{metric}{{{NODE}}}[10m]))"
    return f"{rises} > 0 or topk(1, {rises})"


def sections() -> dict[str, list[Line]]:
    failed = f"group by (check, device, gpu) (nvidia_host_device_failed{{{NODE}}})"
    devices = table(
        "Devices at fault",
        "Each port, link, DIMM, disk or sensor that fails a check, and the GPUs that it serves.",
        or_else(failed, f"nvidia_host_gpus{{{NODE}}}", "check", "none"),
        [Column("Check", "check"), Column("Device", "device"), Column("Serves GPU", "gpu")],
        sort="Check",
    )
    network = [
        timeline(
            "RDMA ports",
            "A port that was never cabled is down too, and is no fault. Init means that it lacks a subnet manager.",
            {"{{device}}/{{port}}": f"min by (device, port) (nvidia_host_rdma_port_state{{{NODE}}})"},
            {1: ("down", BAD), 2: ("init", WARNING), 3: ("armed", WARNING), 4: ("active", GOOD), 5: ("active", GOOD)},
        ),
        graph(
            "RDMA link rate",
            "What each active link has trained at, not its traffic. 400 Gb/s is 50 GB/s.",
            "Bps",
            {"{{device}}/{{port}}": f"max by (device, port) (nvidia_host_rdma_port_rate_bytes_per_second{{{NODE}}})"},
        ),
        graph(
            "RDMA errors",
            "New errors in ten minutes.",
            "none",
            {"{{device}}/{{port}} {{counter}}": _rises("rdma_port_errors_total", "device, port, counter")},
        ),
    ]
    pcie = [
        graph(
            "PCIe lanes",
            "Each link on the way to a GPU or a NIC, by its lower end. Like links should have as many.",
            "none",
            {"{{pci_bus_id}}": f"min by (pci_bus_id) (nvidia_host_pcie_link_width{{{NODE}}})"},
        ),
        graph(
            "PCIe errors",
            "New AER errors in ten minutes. A few corrected ones are normal.",
            "none",
            {"{{pci_bus_id}} {{type}}": _rises("pcie_errors_total", "pci_bus_id, type")},
        ),
    ]
    machine = [
        graph(
            "Host memory errors",
            "New errors in ten minutes. It needs an EDAC driver, which a virtual machine lacks.",
            "none",
            {"{{controller}} {{type}}": _rises("memory_errors_total", "controller, type")},
        ),
        timeline(
            "Fans and power supplies",
            "What the BMC says. It needs --host.bmc.",
            {"{{sensor}}": f"max by (sensor) (nvidia_host_bmc_sensor_state{{{NODE}}})"},
            {0: ("ok", GOOD), 1: ("warning", WARNING), 2: ("FAILED", BAD)},
        ),
    ]
    return {
        "Network and PCIe": [(5, [devices]), (8, network), (8, pcie)],
        "Host, fans and power": [(8, machine)],
    }
