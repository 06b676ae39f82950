"""Scenarios for the rules in hardware.yaml."""

from tests.monitoring.scenarios import Scenario, held, series

FLEET = "NvidiaFleetRdmaPortsDown"
BMC = {"job": "ipmi", "instance": "bmc-a.example", "id": "12", "name": "Sensor 1"}


def ports_down(*values):
    """Returns the check's series on one node for each of the values."""
    labels = {"check": "rdma_port_down", "namespace": "gpu"}
    return [series("nvidia_host_check_failed", labels, each, node=f"n{n}") for n, each in enumerate(values)]


def _fleet():
    fires = [{"namespace": "gpu", "severity": "critical"}]
    together = ["0x14 1x100"] * 4
    yield from (Scenario(FLEET, ports_down(*together), minute, fires) for minute in (17, 90))
    yield Scenario(FLEET, ports_down(*together), 16)
    yield Scenario(FLEET, ports_down(*together[:3], 0), 20)
    yield Scenario(FLEET, ports_down(*["0x14 1x20 0x40"] * 4), 40)
    one_by_one = ports_down(*(f"0x{minute} 1x100" for minute in (10, 25, 40, 55, 70)))
    yield from (Scenario(FLEET, one_by_one, minute) for minute in (60, 75))
    yield Scenario(FLEET, ports_down(*["_x14 1x100"] * 4), 20)  # they have just booted, or have just been upgraded
    old = ["1x1600"] * 4  # four old faults do not keep it firing once the switch is back
    yield Scenario(FLEET, ports_down(*old, *["0x1450 1x20 0x100"] * 4), 1460, fires)
    yield Scenario(FLEET, ports_down(*old, *["0x1450 1x20 0x100"] * 4), 1480)


def _ipmi():
    fan, supply = "NvidiaIpmiFanFailed", "NvidiaIpmiPowerSupplyFailed"
    yield from held(fan, "ipmi_fan_speed_state", BMC, 1, 2, 5)
    yield from held(fan, "ipmi_sensor_state", BMC | {"type": "Fan"}, 0, 3, 5)
    yield from held(supply, "ipmi_sensor_state", BMC | {"type": "Power Supply"}, 0, 2, 5)
    yield from held(supply, "ipmi_sensor_state", BMC | {"type": "Power Unit"}, 1, 2, 5)
    for alert in fan, supply:
        yield Scenario(alert, [series("ipmi_sensor_state", BMC, 2, type="Physical Security")], 10)
    yield Scenario(fan, [series("ipmi_fan_speed_state", BMC, "NaN " * 11)], 10)  # an empty header


def scenarios():
    return [*_fleet(), *_ipmi()]
