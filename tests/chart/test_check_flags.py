"""The host pod's exporter and its agent judge a node by the same settings, which come from the chart's values."""

import argparse

import pytest

from exporter.commands import host_flags
from tests.chart.helm import HOST, nested, one, refusal, render

pytestmark = pytest.mark.lab


def expectations(values):
    """Return what the two containers make of their flags."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    host_flags.add_arguments(parser)
    pod = one(render(nested({"remediator.enabled": True, **values})), "DaemonSet", HOST)["spec"]["template"]["spec"]
    found = []
    for container in pod["containers"]:
        flags = [flag for flag in container["args"] if flag != "--host.root=/host"]
        found.append(host_flags.settings(parser.parse_known_args(flags)[0]).expected)
    exporter, agent = found
    assert exporter == agent
    return exporter


@pytest.mark.parametrize(
    ("values", "handler"),
    [
        ({}, ""),
        ({"runtimeClassName": None}, ""),
        ({"runtimeClassName": "nvidia"}, "nvidia"),
        ({"runtimeClassName": "nvidia-cdi"}, "nvidia-cdi"),
        ({"runtimeClassName": "gpu.example.com"}, ""),
        ({"runtimeClassName": "gpu", "host.extraArgs": ["--expect.runtime-class", "nvidia"]}, "nvidia"),
        ({"runtimeClassName": "nvidia", "host.extraArgs": ["--expect.runtime-class="]}, ""),
    ],
)
def test_the_handler_of_the_charts_runtime_class_is_expected(values, handler):
    assert expectations(values).runtime_class == handler


def test_checks_are_switched_off_by_name():
    names = ["cdi_stale", "docker_down"]
    assert expectations({"host.disabledChecks": names}).disabled_checks == tuple(names)
    assert 'there is no check named "cdi-stale"' in refusal({"host": {"disabledChecks": ["cdi-stale"]}})
