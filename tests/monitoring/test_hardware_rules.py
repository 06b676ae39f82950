"""What the alerts of the machine around the GPUs say, and the chart's values for their checks."""

import pytest

from exporter.commands import flags, host_flags
from tests.chart.helm import refusal, render
from tests.monitoring import rules, scenarios
from tests.monitoring.test_rules import case, promtool_test

pytestmark = pytest.mark.lab


def test_an_alert_names_the_device_and_its_gpu(tmp_path):
    alert, target = "NvidiaHostRdmaPortDown", scenarios.HOST_POD | {"check": "rdma_port_down"}
    rule = rules.by_name(rules.rendered())[alert]
    series = [
        scenarios.series("nvidia_host_check_failed", target, 1),
        scenarios.series("nvidia_host_device_failed", target, 1, device="mlx5_2", gpu="00000000:23:00.0"),
        scenarios.series("nvidia_host_device_failed", target, 1, device="mlx5_5", instance="another node"),
        scenarios.series("nvidia_host_device_failed", target, 1, device="nvme0", check="nvme_dead"),
    ]
    summary = "a: An InfiniBand or RoCE port that should be active is not [mlx5_2, GPU 00000000:23:00.0]"
    fires = case(scenarios.Scenario(alert, series, 4, [target | {"severity": "critical"}]), {"summary": summary})
    assert "SUCCESS" in promtool_test(
        tmp_path, rule | {"annotations": {"summary": rule["annotations"]["summary"]}}, [fires]
    )


def host_containers(values):
    (pod,) = [
        item for item in render(values) if item["kind"] == "DaemonSet" and item["metadata"]["name"].endswith("-host")
    ]
    return pod["spec"]["template"]["spec"]["containers"]


def test_the_values_reach_the_exporter_and_the_agent():
    expect = {"rdmaPorts": 8, "rdmaRate": 400, "pcieWidth": 16, "gpudirect": True}
    host = {"expect": expect, "ignoredDevices": ["mlx5_9", "PSU #2: Status"], "bmc": {"enabled": True}}
    exporter, agent = host_containers({"host": host, "remediator": {"enabled": True}})
    assert exporter["securityContext"]["privileged"]
    for container in exporter, agent:
        parser = flags.Parser()
        host_flags.add_arguments(parser)
        settings = host_flags.settings(
            parser.parse_known_args([a for a in container["args"] if a != "--host.root=/host"])[0]
        )
        expected = settings.expected
        assert (expected.rdma_ports, expected.rdma_rate, expected.pcie_width, expected.gpudirect) == (8, 400, 16, True)
        assert expected.ignored_devices == ("mlx5_9", "psu #2: status")
        assert settings.ipmitool == ("chroot", "/host", "ipmitool")


def test_by_default_the_exporter_cannot_reach_the_bmc():
    (exporter,) = host_containers({})
    assert "privileged" not in exporter["securityContext"]
    assert not any("bmc" in argument or "rdma" in argument for argument in exporter["args"])
    assert "pcieWidth" in refusal({"host": {"expect": {"pcieWidth": 3}}})
