"""An exporter that sees no GPU says whether the node has none, or has not given it any."""

import os

import pytest

from exporter.gpu.collector import Snapshot
from exporter.gpu.readings import Gpu, Reading
from exporter.host.gpu_access import Explained
from exporter.host.root import Root
from exporter.metrics.gpu import GpuMetrics
from tests.serving import Metrics

NOTHING = Reading("nvml", code=12, error="no library")


class Answering:
    def __init__(self, reading):
        self.reading = reading

    def read(self, _deadline):
        return self.reading


def explained(node, reading=NOTHING):
    return Explained(Answering(reading), Root(node.path)).read(0)


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        (lambda node: node.remove("/sys/bus/pci/devices"), "no_gpu_on_node", "has no NVIDIA compute GPU"),
        (lambda node: node.gpus(driver="vfio-pci"), "no_gpu_on_node", "has no NVIDIA compute GPU"),
        (lambda node: node.gpus(driver=""), "driver_not_loaded", "doctor"),
        (lambda node: node.remove("/dev/nvidiactl"), "no_device_files", "runtimeClassName"),
    ],
)
def test_the_reason_is_in_the_error_and_in_a_metric(node, change, reason, words):
    change(node)
    reading = explained(node)
    assert reading.error.startswith("no library; ") and words in reading.error
    assert Metrics(GpuMetrics().render(Snapshot(reading)).decode()).by("reason", "no_gpu_info") == {reason: 1}


def test_device_files_that_only_a_group_may_open(node, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root
    assert explained(node).no_gpu_reason == "permission_denied"


def test_no_reason_is_guessed(node):
    assert explained(node) == NOTHING
    node.remove("/dev/nvidiactl")
    for reading in (Reading("nvml", [Gpu("a", "", "is lost")]), Reading("nvml", timed_out=True)):
        assert explained(node, reading) == reading
    node.remove("/sys")
    assert explained(node) == NOTHING
