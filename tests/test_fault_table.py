"""The table of fault kinds names only what exists, and counts the whole record."""

from exporter.checks.catalogue import BY_NAME
from exporter.gpu.health import SIGNS
from tests.monitoring import rules
from tools import PROJECT, faults


def test_it_names_real_checks_and_alerts():
    known = {*BY_NAME, *(rule["alert"] for rule in rules.sources())}
    assert {name for kind in faults.KINDS for name in kind.named_by.split()} <= known
    assert all(kind.named_by for kind in faults.KINDS if kind.named)


def test_it_counts_each_of_the_records_faults_with_a_cause():
    assert faults.TOTAL == 584 - 176


def test_the_page_on_gpu_health_has_each_sign_with_its_check_and_alert():
    lines = (PROJECT / "docs/gpu-health.md").read_text().splitlines()
    for sign in SIGNS:
        label = "`gpu_up`" if sign.alert == "NvidiaGpuLost" else f"`{sign.name}`"
        assert any(label in line and f"`{sign.check}`" in line and sign.alert in line for line in lines), sign.name
