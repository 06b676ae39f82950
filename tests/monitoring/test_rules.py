"""The rules as Helm renders them, judged by promtool."""

import json

import pytest

from tests.chart.helm import HELMS, refusal
from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring import rules, scenarios
from tools.rules import PLAIN_INHIBIT_RULES, PLAIN_RULES

pytestmark = pytest.mark.lab

IN_GPU_POD = (
    "kubectl -n default exec $(kubectl -n default get pod"
    " -l app.kubernetes.io/instance=nvidia-gpu-exporter,app.kubernetes.io/name=nvidia-gpu-exporter"
    " --field-selector spec.nodeName=a -o name) -c exporter --"
)
IN_HOST_POD = IN_GPU_POD.replace("name=nvidia-gpu-exporter", "name=nvidia-gpu-exporter-host")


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


def _pods(source):
    """Pod `train` holds the faulty GPU and `serve` another. `done` has ended, and `web` has no GPU."""
    node, series = {"node": "a"}, scenarios.series
    if source == "attribution":
        yield series("nvidia_smi_gpu_allocations_last_collect_success", node, 1)
        for pod, uuid in (("train", "u0"), ("serve", "u1")):
            yield series("nvidia_smi_gpu_allocation_info", node, 1, namespace="team", pod=pod, uuid=uuid)
    if source:
        for name, resource, running in (("train", "gpu", 1), ("serve", "gpu", 1), ("done", "gpu", 0), ("web", "", 1)):
            pod = {"namespace": "team", "pod": name}
            wanted = f"nvidia_com_{resource}" if resource else "cpu"
            yield series("kube_pod_container_resource_requests", node | pod, 1, resource=wanted)
            yield series("kube_pod_status_phase", pod, running, phase="Running")


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("attribution", "Pods on them: team/train\n"),
        ("kube-state-metrics", "Pods on the node's GPUs: team/serve, team/train\n"),
        ("", ""),
    ],
)
def test_the_summary_gives_one_action_the_pods_and_a_command(tmp_path, source, line):
    alert, raised = "NvidiaGpuNodeUnhealthy", scenarios.raised
    rule = rules.by_name(rules.rendered({"host": {"extraArgs": ["--expect.gpus", 8, "--host.kmsg=/a b"]}}))[alert]
    behind = [
        raised("NvidiaGpuXidCritical", "critical", uuid="u0", xid="79"),
        raised("NvidiaGpuRowRemapPending", "warning", uuid="u0"),
        raised("NvidiaHostGpuNeedsReboot", "critical", state="pending"),
    ]
    description = (
        "An unresolved Xid or the driver says that the node must reboot. Reboot.\n"
        "Alerts: NvidiaGpuRowRemapPending, NvidiaGpuXidCritical (Xid 79), NvidiaHostGpuNeedsReboot\n"
        f"GPUs: u0\n{line}"
        f"For the evidence, run `{IN_HOST_POD} nvidia-gpu-exporter doctor --host.root=/host --expect.gpus 8"
        " '--host.kmsg=/a b'`."
    )
    annotations = rule["annotations"] | {"summary": "GPU node a is unhealthy", "description": description}
    labels = {"namespace": "gpu", "node": "a", "severity": "critical"}
    scenario = scenarios.Scenario(alert, [*behind, *_pods(source)], 1, [labels])
    assert "SUCCESS" in promtool_test(tmp_path, rule, [case(scenario, annotations)])


def test_a_gpu_that_is_down_for_a_reset_is_not_sent_to_a_reboot_before_the_host_has_spoken(tmp_path):
    """The first notification can leave before the host pod's verdict has been scraped."""
    alert, raised = "NvidiaGpuNodeUnhealthy", scenarios.raised
    behind = [raised("NvidiaGpuRecoveryActionNeeded", "critical"), raised("NvidiaGpuLost", "critical", state="pending")]
    description = (
        "A GPU does not answer. Drain the node, then reset the GPU or reboot, as the command below advises.\n"
        "Alerts: NvidiaGpuLost, NvidiaGpuRecoveryActionNeeded\n"
        f"For the evidence, run `{IN_HOST_POD} nvidia-gpu-exporter doctor --host.root=/host`."
    )
    rule = rules.by_name(rules.rendered({}))[alert]
    annotations = rule["annotations"] | {"summary": "GPU node a is unhealthy", "description": description}
    scenario = scenarios.Scenario(alert, behind, 1, [{"namespace": "gpu", "node": "a", "severity": "critical"}])
    assert "SUCCESS" in promtool_test(tmp_path, rule, [case(scenario, annotations)])


def test_an_alert_that_a_fleet_alert_explains_raises_no_summary(everything, tmp_path):
    cases, summary = [], "NvidiaGpuNodeUnhealthy"
    for rule in rules.sources():
        if "inhibits" in rule and rule["alert"].startswith("NvidiaFleet"):
            effect = scenarios.raised(rule["inhibits"]["alerts"][0], "critical")
            cause = scenarios.raised(rule["alert"], "critical", node="")
            labels = {"namespace": "gpu", "node": "a", "severity": "critical"}
            cases += [
                scenarios.Scenario(summary, [effect, cause], 5),
                scenarios.Scenario(summary, [effect], 5, [labels]),
            ]
    assert cases
    assert "SUCCESS" in promtool_test(tmp_path, everything[summary] | {"annotations": {}}, list(map(case, cases)))


def test_the_plain_inhibit_rules_are_valid(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(f"route: {{receiver: a}}\nreceivers: [{{name: a}}]\n{PLAIN_INHIBIT_RULES.read_text()}")
    assert "SUCCESS" in run(tool("amtool"), "check-config", config).stdout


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
    values = {"host": {"rules": {"reliability": {"enabled": False}}}}
    assert rules.rendered(rules.switched(rules.sources(), enabled=False, values=values)) == {"groups": []}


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
