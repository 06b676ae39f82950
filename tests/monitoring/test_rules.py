"""The rules as Helm renders them, judged by promtool."""

import json

import pytest

from tests.chart.helm import HELMS, refusal
from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring import rules, scenarios
from tools.rules import PLAIN_RULES

pytestmark = pytest.mark.lab

IN_GPU_POD = (
    "kubectl -n default exec $(kubectl -n default get pod"
    " -l app.kubernetes.io/instance=nvidia-gpu-exporter,app.kubernetes.io/name=nvidia-gpu-exporter"
    " --field-selector spec.nodeName=a -o name) -c exporter --"
)


@pytest.fixture(scope="module")
def everything():
    return rules.by_name(rules.rendered(rules.switched(rules.sources(), enabled=True)))


def promtool_test(directory, rule, cases):
    (directory / "rules.json").write_text(json.dumps({"groups": [{"name": "one", "rules": [rule]}]}))
    (directory / "cases.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": cases}))
    return run(tool("promtool"), "test", "rules", "cases.json", cwd=directory).stdout


def case(scenario, annotations=None):
    expected = [{"exp_labels": labels, "exp_annotations": annotations or {}} for labels in scenario.fires]
    check = {"eval_time": f"{scenario.minute}m", "alertname": scenario.alert, "exp_alerts": expected}
    return {"interval": "1m", "input_series": scenario.series, "alert_rule_test": [check]}


@pytest.mark.parametrize("alert", [rule["alert"] for rule in rules.sources()])
def test_it_fires_and_stays_quiet(everything, tmp_path, alert):
    cases = [case(scenario) for scenario in scenarios.ALL if scenario.alert == alert]
    assert "SUCCESS" in promtool_test(tmp_path, everything[alert] | {"annotations": {}}, cases)


@pytest.mark.parametrize(
    ("target", "place", "value", "advice"),
    [
        (scenarios.GPU_POD, "a", 1, "reset the GPU"),
        (scenarios.BARE, "a:9835", 2, "reboot it"),
        (
            scenarios.GPU_POD,
            "a",
            5,
            f'run `{IN_GPU_POD} nvidia-smi -q` and do what it shows under "GPU Recovery Action"',
        ),
    ],
)
def test_an_alert_names_its_place_and_says_what_to_do(everything, tmp_path, target, place, value, advice):
    alert, target = "NvidiaGpuRecoveryActionNeeded", target | {"uuid": "u0"}
    series = [scenarios.series("nvidia_smi_gpu_recovery_action", target, value)]
    annotations = {
        "summary": f"The driver asks for the recovery of GPU u0 on {place}",
        "description": f"Drain the node, then {advice} (recovery action {value}).",
        "runbook": "docs/alerts.md#nvidiagpurecoveryactionneeded",
    }
    scenario = scenarios.Scenario(alert, series, 0, [target | {"severity": "critical"}])
    assert "SUCCESS" in promtool_test(tmp_path, everything[alert], [case(scenario, annotations)])


def test_the_plain_file_is_valid():
    assert "SUCCESS" in run(tool("promtool"), "check", "rules", "--lint=all", "--lint-fatal", PLAIN_RULES).stdout


def test_no_setting_is_left_unfilled(everything):
    assert "${" not in json.dumps(everything)


def test_some_are_off_by_default(everything):
    off = everything.keys() - rules.by_name(rules.rendered({"remediator": {"enabled": True}})).keys()
    names = ("SoftwareThermalSlowdown", "TemperatureHigh", "Missing", "AllocatedButIdle")
    assert off == {f"NvidiaGpu{name}" for name in names} | {"NvidiaIpmiFanFailed", "NvidiaIpmiPowerSupplyFailed"}


@pytest.mark.parametrize("bit", range(len(rules.sources()).bit_length()))
def test_each_alert_has_a_switch_of_its_own(bit):
    """Any two alerts differ in some bit of their numbers, so a shared or crossed switch shows in one of these runs."""
    values, expected = {}, set()
    for number, rule in enumerate(rules.sources(), 1):
        rules.switched([rule], enabled=not number >> bit & 1, values=values)
        expected |= set() if number >> bit & 1 else {rule["alert"]}
    assert rules.by_name(rules.rendered(values)).keys() == expected


def test_with_every_alert_off_no_empty_group_is_left():
    assert rules.rendered(rules.switched(rules.sources(), enabled=False)) == {"groups": []}


@pytest.mark.parametrize("helm", HELMS)
def test_settings_reach_their_rules(helm):
    values = {
        "prometheusRule": {
            "collectionFailing": {"for": "3m", "severity": "page"},
            "collectionStale": {"thresholdSeconds": 90},
            "xidCritical": {"codes": [79, 140]},
        },
        "host": {"rules": {"docsUrl": "https://git.example/docs/", "checks": {"cdi_stale": {"for": "1h"}}}},
    }
    found = rules.by_name(rules.rendered(values, helm=helm))
    failing, stale_spec = found["NvidiaGpuExporterCollectionFailing"], found["NvidiaHostCdiStale"]
    assert (failing["for"], failing["labels"]) == ("3m", {"severity": "page"})
    assert found["NvidiaGpuExporterCollectionStale"]["expr"].endswith("> 90")
    assert found["NvidiaGpuXidCritical"]["expr"].count('xid=~"79|140"') == 3
    assert (stale_spec["for"], stale_spec["labels"]["severity"]) == ("1h", "critical")
    assert stale_spec["annotations"]["runbook_url"] == "https://git.example/docs/runbook.md#cdi_stale"


@pytest.mark.parametrize("helm", HELMS)
def test_the_rules_are_the_same_without_host_values(helm):
    assert rules.rendered({"host": None}, helm=helm) == rules.rendered()


def test_an_xid_in_both_tiers_is_refused_unless_one_is_off():
    tiers = {"enabled": True, "xidWarning": {"codes": [94, 79]}}
    assert "Xid 79 is in both prometheusRule.xidCritical.codes and" in refusal({"prometheusRule": tiers})
    assert rules.rendered({"prometheusRule": tiers | {"xidCritical": {"enabled": False}}})["groups"]


def test_a_misspelt_check_is_refused():
    values = {"prometheusRule": {"enabled": True}, "host": {"rules": {"checks": {"cdiStale": {"enabled": False}}}}}
    assert "host.rules.checks.cdiStale" in refusal(values)
