"""`doctor`, the status page and the alerts say the same of each GPU, given one nvidia-smi."""

import json
import re
import threading
import time
from dataclasses import replace

import pytest
import yaml

from dashboards import health as dashboard
from exporter import process
from exporter.checks import catalogue, demo
from exporter.checks.report import evaluate
from exporter.gpu import health
from exporter.gpu.collector import Snapshot
from exporter.gpu.inventory import Inventory
from exporter.gpu.readings import Options
from exporter.gpu.smi.backend import SmiBackend
from exporter.host import gpu_states
from exporter.host.facts import Pci, PciDevice
from exporter.metrics.gpu import GpuMetrics
from exporter.web import page
from tests.gpu.health_cases import FAULTY, HEALTHY, Case, Smi
from tests.gpu.standin import bus_id, uuid
from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring import rules, test_rules
from tests.monitoring import test_dashboard_cases as boards
from tests.monitoring.scenarios import GPU, HOST_POD, Scenario, series
from tools.rules import PLAIN_RULES

CASES = FAULTY | HEALTHY
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
FROM_SYSFS = "pcie_link_degraded"  # doctor reads a link's width without the driver
OF_HEAT = [
    f"NvidiaGpu{name}" for name in ("ThermalSlowdown", "ThermalMarginLow", "HotterThanSiblings", "SlowerThanSiblings")
]


def expected(case, part):
    """Each GPU's index with the check, the alert or the name of each of its signs."""
    return {
        (index, getattr(health.BY_NAME[name], part)) for index, names in case.signs.items() for name in names.split()
    }


def alerts_of(case):
    """Of the alerts that heat raises, a GPU gets only the one that is nearest to the cause."""
    alerts = expected(case, "alert")
    return {
        (index, alert)
        for index, alert in alerts
        if alert not in OF_HEAT or not any((index, cause) in alerts for cause in OF_HEAT[: OF_HEAT.index(alert)])
    }


def snapshot(case, monkeypatch):
    """What the exec backend serves once it has met the node healthy, and its slow reports are in."""
    backend, inventory = SmiBackend(["nvidia-smi"], Options()), Inventory()
    is_down = any(health.BY_NAME[name].alert == "NvidiaGpuLost" for _, name in expected(case, "name"))
    monkeypatch.setattr(process, "run", Smi(Case() if is_down else case))
    inventory.complete(backend.read(time.monotonic() + 60))
    for thread in threading.enumerate():
        if thread.name == "smi-reports":
            thread.join()
    monkeypatch.setattr(process, "run", Smi(case))
    return Snapshot(inventory.complete(backend.read(time.monotonic() + 60)), finished=time.monotonic())


def doctors_report(case, monkeypatch):
    monkeypatch.setattr(process, "run", Smi(case))
    addresses = [bus_id(index)[4:].lower() for index in range(case.count)]
    pci = Pci(tuple(PciDevice(address, 0x10DE, 0x2330, 0x0302, driver="nvidia") for address in addresses))
    facts = replace(demo.report().facts, pci=pci, gpu_states=gpu_states.ask(["nvidia-smi"], addresses))
    return addresses, evaluate(facts)


def without_links(report):
    """The report of a host whose links cannot be judged, such as a guest."""
    verdicts = (replace(each, status="skip") if each.name == FROM_SYSFS else each for each in report.verdicts)
    return replace(report, verdicts=tuple(verdicts))


def gpu_rows(html):
    """Each GPU's index, name and Health cell."""
    row = r"<tr><td>(\d*)</td><td>([^<]*)<div.*?</td><td>.*?</td><td>(.*?)</td>"
    return {int(index): (name, cell) for index, name, cell in re.findall(row, html)}


@each_case
def test_doctor_and_the_page_name_the_same_checks_for_each_gpu(case, monkeypatch):
    addresses, report = doctors_report(case, monkeypatch)
    of_gpus = report.by_subject["GPU health"]
    noisy = {verdict.name for verdict in of_gpus if verdict.status in ("fail", "unknown") or verdict.warning}
    by_doctor = {(addresses.index(address), verdict.name) for verdict in of_gpus for address in verdict.gpus}
    assert by_doctor == {(index, check) for index, check in expected(case, "check") if check != FROM_SYSFS}
    assert noisy == {check for _, check in by_doctor}

    html = page.render(snapshot(case, monkeypatch), without_links(demo.report()), "/metrics", simulated=False)
    rows = gpu_rows(html)
    assert [rows[index][0] for index in range(case.count)] == [gpu["name"] for gpu in case.gpus]
    on_page = {(index, check) for index, (_, cell) in rows.items() for check in re.findall(r"<code.*?>(\w+)", cell)}
    assert on_page == expected(case, "check")
    assert {index for index, (_, cell) in rows.items() if ">healthy<" not in cell} == case.signs.keys()
    # The checks below the GPUs have doctor's outcome too, although this process did not ask the driver.
    below = set(re.findall(r">(fail|warning)</td><td><code>(\w+)", html))
    outcomes = {("warning" if report[name].warning else "fail", name) for name in noisy}
    assert {row for row in below if row[1] != FROM_SYSFS} == outcomes
    assert "Fix: <code>nvidia-gpu-exporter doctor" not in html  # that command names the fix, and is none


@pytest.mark.lab
def test_the_same_gpus_raise_their_signs_alerts_and_no_other(monkeypatch, tmp_path):
    """Prometheus runs the shipped rules on an hour of what the exporter serves for each case."""
    alerts = rules.by_name(yaml.safe_load(PLAIN_RULES.read_text())).values()
    of_gpus = [rule for rule in alerts if "nvidia_smi_" in rule["expr"]]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "interval": "2m", "rules": of_gpus}]}))
    tests = []
    for name, case in CASES.items():
        lines = GpuMetrics().render(snapshot(case, monkeypatch)).decode().splitlines()
        samples = [line.rpartition(" ") for line in lines if 'uuid="' in line and "nvlink_errors" not in line]
        firing = [
            {"labels": f'{{alertname="{alert}", uuid="{uuid(index)}"}}', "value": 1} for index, alert in alerts_of(case)
        ]
        query = 'group by (alertname, uuid) (present_over_time(ALERTS{alertstate="firing", uuid!=""}[1h]))'
        tests.append(
            {
                "name": name,
                "interval": "2m",
                "input_series": [{"series": series, "values": f"{value}x32"} for series, _, value in samples],
                "promql_expr_test": [{"expr": query, "eval_time": "62m", "exp_samples": firing}],
            }
        )
    document = {"rule_files": ["rules.json"], "evaluation_interval": "2m", "tests": tests}
    (tmp_path / "cases.json").write_text(json.dumps(document))
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", "cases.json", cwd=tmp_path).stdout


def test_every_sign_has_a_case_a_check_and_an_alert_of_its_severity():
    assert {name for case in FAULTY.values() for _, name in expected(case, "name")} == health.BY_NAME.keys()
    severities = {rule["alert"]: rule["defaults"]["severity"] for rule in rules.sources()}
    for sign in health.SIGNS:
        assert sign.check in catalogue.BY_NAME
        assert (severities[sign.alert] == "critical") == sign.serious, sign.name


def test_the_page_follows_the_host_where_that_knows_a_slot_to_be_narrow(monkeypatch):
    assert demo.report()[FROM_SYSFS].status == "pass"
    rows = gpu_rows(page.render(snapshot(FAULTY["narrow"], monkeypatch), demo.report(), "/metrics", simulated=False))
    assert all(">healthy<" in cell for _, cell in rows.values())


def test_a_fault_in_the_kernel_log_shows_in_its_gpus_row(monkeypatch):
    seen = snapshot(Case(), monkeypatch)
    gpus = [
        replace(gpu, pci_bus_id=f"0000{at}".upper()) for gpu, at in zip(seen.reading.gpus, demo.ADDRESSES, strict=True)
    ]
    seen = replace(seen, reading=replace(seen.reading, gpus=gpus))
    rows = gpu_rows(page.render(seen, demo.report(["gpu_needs_reset"]), "/metrics", simulated=False))
    assert [index for index, (_, cell) in rows.items() if "gpu_needs_reset" in cell] == [2]


@pytest.mark.lab
def test_a_checks_alert_names_its_own_gpus(tmp_path):
    alert, check = "NvidiaHostGpuNeedsInspection", "gpu_needs_inspection"
    rule = rules.by_name(yaml.safe_load(PLAIN_RULES.read_text()))[alert]
    template = rule["annotations"]["description"]
    given = [
        series("nvidia_host_check_failed", HOST_POD, 1, check=check),
        series("nvidia_host_check_gpu", HOST_POD, 1, check=check, pci_bus_id=bus_id(2)),
        series("nvidia_host_check_gpu", HOST_POD, 1, check="gpu_missing", pci_bus_id=bus_id(3)),
        series("nvidia_host_check_gpu", HOST_POD, 1, check=check, pci_bus_id=bus_id(4), instance="b:9836"),
    ]
    scenario = Scenario(alert, given, 5, [HOST_POD | {"check": check, "severity": "warning"}])
    description = f"GPU {bus_id(2)}. {template.rpartition('{{ end }}')[2]}"
    cases = [test_rules.case(scenario, {"description": description})]
    assert "SUCCESS" in test_rules.promtool_test(tmp_path, rule | {"annotations": {"description": template}}, cases)


@pytest.mark.lab
def test_the_dashboards_have_a_row_for_each_sign_that_only_the_fault_metric_shows(tmp_path):
    faults = [series("nvidia_smi_gpu_fault", GPU, 1, fault=problem.name) for problem in dashboard._OF_SIGNS]
    rows = {
        f'{{problem="{problem.name}"}}': 1 + health.BY_NAME[problem.name].serious for problem in dashboard._OF_SIGNS
    }
    tables = [f"max by (problem) ({boards.query(board, 'What is wrong')})" for board in ("fleet", "detail")]
    boards.assert_answers(tmp_path, [boards.WORKING, *faults], dict.fromkeys(tables, rows))
