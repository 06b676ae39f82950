"""The health of the machine around the GPUs as metrics. What could not be read is left out."""

from collections.abc import Iterator

from exporter.checks.report import Report, plain
from exporter.gpu.readings import bus_id
from exporter.host.facts import maybe
from exporter.host.facts.health import Health, Port
from exporter.metrics.text import Family, Sample

_SENSOR_STATES = {"ok": 0, "warning": 1, "failed": 2}


def families(report: Report) -> list[Family]:
    faults: list[Sample] = [
        ({"check": verdict.name, "device": plain(device.name), "gpu": _gpus(device.gpus)}, 1)
        for verdict in report.failures
        for device in verdict.devices
    ]
    found = [Family("nvidia_host_device_failed", "A device that fails a check, and the GPUs that it serves.", faults)]
    health = maybe(report.facts.health) if report.facts else None
    return [*found, *_rdma(health), *_pcie(health), *_machine(health)] if health else found


def _rdma(health: Health) -> Iterator[Family]:
    rdma = maybe(health.rdma)
    ports = rdma.ports if rdma else ()
    states = [(_port(port), status) for port in ports if (status := maybe(port.status))]
    yield Family(
        "nvidia_host_rdma_port_info",
        "An InfiniBand or RoCE port, and the GPUs that it serves.",
        [
            (
                _port(port)
                | {
                    "pci_bus_id": port.address and bus_id(port.address),
                    "link_layer": plain(port.layer),
                    "gpu": _gpus(port.gpus),
                },
                1,
            )
            for port in ports
        ],
    )
    yield Family(
        "nvidia_host_rdma_port_state",
        "A port's state: 1 down, 2 waiting for a subnet manager, 3 armed, 4 active, 5 active with a passing error.",
        [(labels, status.state) for labels, status in states],
    )
    yield Family(
        "nvidia_host_rdma_port_rate_bytes_per_second",
        "The rate at which an active port's link has trained.",
        [(labels, status.rate * 1e9 / 8) for labels, status in states if status.rate],
    )
    yield Family(
        "nvidia_host_rdma_port_errors_total",
        "A port's error counters. One that has stuck at its maximum is absent.",
        [(_port(port) | {"counter": name}, count) for port in ports for name, count in maybe(port.errors) or ()],
        "counter",
    )


def _pcie(health: Health) -> Iterator[Family]:
    links = [
        ({"pci_bus_id": bus_id(link.address)}, status)
        for link in maybe(health.links) or ()
        if (status := maybe(link.status))
    ]
    yield Family(
        "nvidia_host_pcie_link_width",
        "The lanes of a link on the way to a GPU or a NIC, by the address of its lower end.",
        [(labels, status.width) for labels, status in links],
    )
    yield Family(
        "nvidia_host_pcie_link_transfers_per_second",
        "The speed of each lane of that link. An idle GPU lowers it.",
        [(labels, status.speed * 1e9) for labels, status in links if status.speed],
    )
    yield Family(
        "nvidia_host_pcie_errors_total",
        "The AER errors of a GPU, a NIC or a bridge above one.",
        [
            ({"pci_bus_id": bus_id(device.address), "type": kind}, count)
            for device in maybe(health.bus_errors) or ()
            for kind, count in (("corrected", device.corrected), ("nonfatal", device.nonfatal), ("fatal", device.fatal))
            if isinstance(count, int)
        ],
        "counter",
    )


def _machine(health: Health) -> Iterator[Family]:
    yield Family(
        "nvidia_host_memory_errors_total",
        "The errors that a controller of the host's memory has counted.",
        [
            ({"controller": controller.name, "type": kind}, count)
            for controller in maybe(health.memory) or ()
            for kind, count in (("corrected", controller.corrected), ("uncorrected", controller.uncorrected))
            if isinstance(count, int)
        ],
        "counter",
    )
    yield Family(
        "nvidia_host_bmc_sensor_state",
        "What the BMC says of a fan or a power supply: 0 well, 1 a warning, 2 failed.",
        [
            ({"sensor": plain(sensor.name), "type": sensor.kind}, _SENSOR_STATES[sensor.state])
            for sensor in maybe(health.sensors) or ()
        ],
    )


def _port(port: Port) -> dict[str, str]:
    return {"device": plain(port.device), "port": str(port.number)}


def _gpus(addresses: tuple[str, ...]) -> str:
    return ",".join(map(bus_id, addresses))
