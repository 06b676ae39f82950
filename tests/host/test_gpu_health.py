"""The GPU checks that are a person's job. tests/monitoring/test_gpu_agreement.py has a node for each sign."""

from dataclasses import replace

import pytest

from exporter import process
from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import evaluate
from exporter.checks.rows.gpu_health import ROWS
from exporter.gpu.health import Finding
from exporter.host import gpu_states, kernel
from exporter.host.facts import GpuState
from exporter.host.gather import Settings, look
from exporter.metrics.host import families
from exporter.process import Outcome
from tests.gpu.health_cases import FAULTY, Smi
from tests.host.node import GPUS
from tests.repair import simulated

INSPECTION = "gpu_needs_inspection"
CABLE = "NVRM: GPU 0000:3b:00.0: GPU does not have the necessary power cables connected."
SXID = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up"


def xid(code, text="pid=1, name=a, text"):
    return f"NVRM: Xid (PCI:0000:3b:00): {code}, {text}"


@pytest.mark.parametrize(
    ("line", "outcome", "words"),
    [
        (xid(54), "fail", "power cables"),
        (CABLE, "fail", "power cables"),
        (xid(74), "fail", "nvlink -e"),
        (xid(168), "fail", "vendor"),
        (xid(92), "warn", "vendor"),
        (xid(61), "warn", "vendor"),
        (SXID, "warn", "vendor"),
    ],
)
def test_a_line_that_needs_a_person_counts_until_it_is_acknowledged(node, line, outcome, words):
    node.log(line)
    assert node.noise() == {INSPECTION: outcome}
    verdict = node.report()[INSPECTION]
    assert words in verdict.fix
    assert verdict.gpus == (() if line == SXID else GPUS[:1])
    engine = simulated.engine(node)
    assert not engine.plan().steps
    engine.ack()
    assert node.noise() == {}


def test_the_metrics_say_which_gpu_a_check_names(node):
    node.log(xid(54))
    (family,) = (family for family in families(node.report()) if family.name == "nvidia_host_check_gpu")
    assert family.samples == [({"check": INSPECTION, "pci_bus_id": "00000000:3B:00.0"}, 1)]


def test_a_cable_that_keeps_a_gpu_from_starting_is_told_once(node):
    node.log(CABLE, *["NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x24:0x1c:1211)"] * 2)
    assert node.noise() == {"gpu_missing": "fail"}


def test_an_applications_xid_drains_nothing_unless_the_driver_asks(node):
    harmless = [xid(code) for code in (8, 13, 31, 43, 45, 68, 69, 94, 109, 162)]
    node.log(*harmless, SXID.replace("Fatal", "Non-fatal"))
    assert node.noise() == {}
    node.log(xid(109), xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"))
    assert node.noise() == {"gpu_needs_reset": "fail"}


def test_the_users_own_actions_decide_what_needs_a_person(node):
    node.log(xid(54), xid(92), xid(31))
    policy = kernel.Policy({54: "ignore", 92: "ignore", 31: "contact_support"})
    verdict = evaluate(look(Settings(node.path, policy=policy)))[INSPECTION]
    assert (verdict.warning, verdict.evidence) == (True, ("kernel log: Xid 31 on 0000:3b:00: invalid memory access",))


def test_none_of_them_has_a_repair_or_fences():
    assert {(check.repairs, check.impact) for check in ROWS} == {((), "alert_only")}
    assert BY_NAME["gpu_needs_replacement"].disruption == "drain"


def test_worn_out_memory_waits_for_the_running_jobs_and_a_failed_remap_does_not(node):
    worn = GpuState(GPUS[1], serial="165", findings=(Finding("sram_threshold", "too many SRAM errors"),))

    def verdict(state):
        return evaluate(replace(node.facts(), gpu_states=(GpuState(GPUS[0]), state)))["gpu_needs_replacement"]

    assert verdict(worn).summary == f"GPU {GPUS[1]} needs to be replaced: too many SRAM errors"
    assert verdict(worn).evidence == (f"{GPUS[1]} (serial 165): too many SRAM errors",)
    assert (verdict(worn).impact, verdict(replace(worn, remap_failed=True)).impact) == ("deferrable", "urgent")


def test_a_check_passes_only_on_a_value_that_the_driver_gave(node):
    report = evaluate(replace(node.facts(), gpu_states=tuple(map(GpuState, GPUS))))
    assert {report[check.name].status for check in ROWS if check.name != INSPECTION} == {"skip"}


def signs(states):
    return [finding.sign for state in states for finding in state.findings if finding.words]


@pytest.mark.parametrize("has_help", [True, False])
def test_fields_that_an_older_driver_lacks_cost_nothing_else(monkeypatch, has_help):
    smi = Smi(FAULTY["heat, old driver"])
    monkeypatch.setattr(
        process, "run", lambda argv, _: smi(argv) if has_help or "--help-query-gpu" not in argv else Outcome(1)
    )
    assert signs(gpu_states.ask(["nvidia-smi"], [])) == ["thermal_slowdown"]
    if has_help:
        assert sum(call[0].startswith("--query-gpu") for call in smi.calls if call) == 2


def test_a_report_that_hangs_costs_only_its_own_values_and_no_other_is_tried(monkeypatch):
    smi, hung = Smi(FAULTY["SRAM"]), []

    def run(argv, _timeout):
        if argv[1].startswith("--"):
            return smi(argv)
        hung.append(argv)
        return Outcome(-1, error="did not answer", timed_out=True)

    monkeypatch.setattr(process, "run", run)
    assert signs(gpu_states.ask(["nvidia-smi"], [])) == ["sram_threshold"]
    assert len(hung) == 1


def test_a_driver_with_a_sick_gpu_is_asked_for_no_report(monkeypatch):
    monkeypatch.setattr(process, "run", smi := Smi(FAULTY["requires reset"]))
    gpu_states.ask(["nvidia-smi"], [])
    assert all(call[0].startswith("--") for call in smi.calls)
