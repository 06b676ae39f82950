"""Whether a fault has broken the running jobs, or only breaks new ones."""

from dataclasses import replace

import pytest

from exporter.checks.report import evaluate
from exporter.host import gpu_states
from exporter.host.facts import GpuState
from tests.host.node import GPUS

XID = "NVRM: Xid (PCI:0000:3b:00): "
TIMEOUT = XID + "119, pid=1, name=python, Timeout"
RECOVERY = XID + "154, GPU recovery action changed from 0x0 (None) to "
PENDING = {"remapped_rows.pending": "Yes"}


@pytest.mark.parametrize(
    ("cells", "log", "check", "impact"),
    [
        (PENDING, [], "gpu_needs_reset", "deferrable"),
        ({"gpu_recovery_action": "Drain and Reset"}, [], "gpu_needs_reset", "deferrable"),
        (PENDING, [RECOVERY + "0x4 (Drain and Reset)"], "gpu_needs_reset", "deferrable"),
        (PENDING, [RECOVERY + "0x1 (GPU Reset Required)"], "gpu_needs_reset", "urgent"),
        (PENDING, [TIMEOUT], "gpu_needs_reset", "urgent"),
        ({"gpu_recovery_action": "Reset"}, [], "gpu_needs_reset", "urgent"),
        ({}, [XID + "79, GPU has fallen off the bus."], "gpu_missing", "urgent"),
        ({"uuid": "[GPU is lost]"}, [], "gpu_missing", "urgent"),
        (None, [], "gpu_missing", "deferrable"),
        ({}, [], "gpu_needs_reset", None),
    ],
)
def test_the_verdict_decides_where_a_check_covers_both_kinds(node, cells, log, check, impact):
    node.log(*log)
    first = () if cells is None else (gpu_states._state({"pci.bus_id": "00000000:3B:00.0", **cells}),)
    facts = replace(node.facts(), gpu_states=(*first, GpuState(GPUS[1])))
    assert evaluate(facts)[check].impact == impact
