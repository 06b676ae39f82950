"""What can be told from the rules' files alone, without Helm or Prometheus."""

import re

import pytest
import yaml

from exporter.checks.catalogue import CHECKS, DRIVER_ONLY_CHECKS
from exporter.gpu.health import SIGNS
from remediator.cluster.alerts import SUMMARIES
from tests.lab.cache import PROJECT
from tests.monitoring import rules, scenarios
from tools.rules import PLAIN_RULES, alert_name, priority

SOURCES = rules.sources()
PLAIN = rules.by_name(yaml.safe_load(PLAIN_RULES.read_text()))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_every_check_has_its_alert(check):
    rule = PLAIN.get(alert_name(check.name))
    if check.name in DRIVER_ONLY_CHECKS:  # the host exporter never fails it, so its alerts are those of its signs
        alerts = {sign.alert for sign in SIGNS if sign.check == check.name}
        assert not rule and alerts and alerts <= PLAIN.keys()
        return
    assert rule, "run `make generate`"
    assert rule["labels"] == {"check": check.name, "severity": check.severity}
    assert int(rule["for"].removesuffix("m")) * 60 == check.alert_after


def test_every_rule_has_a_scenario_in_which_it_fires_and_one_in_which_it_does_not():
    alerts = sorted(rule["alert"] for rule in SOURCES)
    assert sorted({scenario.alert for scenario in scenarios.ALL if scenario.fires}) == alerts
    assert sorted({scenario.alert for scenario in scenarios.ALL if not scenario.fires}) == alerts


@pytest.mark.parametrize("rule", SOURCES, ids=lambda rule: rule["alert"])
def test_every_alert_points_to_a_section_that_exists(rule):
    page, _, section = rule.get("runbook", f"alerts.md#{rule['alert'].lower()}").partition("#")
    headings = re.findall(r"^#+ `?(\w+)`?$", (PROJECT / "docs" / page).read_text(), re.MULTILINE)
    assert section in [heading.lower() for heading in headings]


def test_the_charts_values_agree_with_the_rules_own_defaults():
    values = yaml.safe_load((PROJECT / "charts/nvidia-gpu-exporter/values.yaml").read_text())
    for rule in SOURCES:
        if not rule["values"].startswith("host.rules.checks."):
            listed = values
            for key in rule["values"].split("."):
                listed = listed[key]
            assert listed.items() <= ({"enabled": True} | rule["defaults"]).items(), rule["alert"]


@pytest.mark.parametrize("rule", SOURCES, ids=lambda rule: rule["alert"])
def test_no_description_names_a_command_that_helm_does_not_install(rule):
    text = f"{rule['description']} {rule.get('action', '')}"
    assert not re.search(r"`(dmesg|nvidia-gpu-exporter|nvidia-gpu-remediator)\b", text), "write ${doctor} or ${ack}"
    assert "{{" not in rule.get("action", ""), "an action is shown in the summary, which has other labels"


def test_every_alert_is_named_so_that_the_summaries_know_what_it_is_about():
    subjects = "Nvidia(Gpu|Host|Switch|Fleet|Remediator|Ipmi)"  # The last are about another exporter's targets.
    assert [rule["alert"] for rule in SOURCES if not re.match(subjects, rule["alert"])] == []
    inhibited = {alert for rule in SOURCES for alert in rule.get("inhibits", {}).get("alerts", ())}
    assert inhibited <= {rule["alert"] for rule in SOURCES}


def test_a_critical_alert_is_evaluated_just_ahead_of_its_summary():
    """In another group it could reach Alertmanager a minute before the summary that inhibits it."""
    groups = yaml.safe_load(PLAIN_RULES.read_text())["groups"]
    (names,) = ([rule["alert"] for rule in group["rules"]] for group in groups if group["name"] == "nvidia-gpu-nodes")
    assert names[-2:] == list(SUMMARIES)
    critical = {name for name, rule in PLAIN.items() if rule["labels"]["severity"] == "critical"}
    assert {name for name in critical if not name.startswith(("NvidiaFleet", "NvidiaIpmi"))} <= set(names)


def test_the_summary_gives_the_action_for_a_cause_and_not_for_its_effect():
    ranks = {check.name: priority(check) for check in CHECKS}
    assert [
        (check.name, cause) for check in CHECKS for cause in check.depends_on if ranks[cause] <= ranks[check.name]
    ] == []
    assert ranks["gpu_needs_replacement"] > ranks["gpu_needs_reboot"] > ranks["gpu_needs_reset"]


def test_the_plain_file_has_the_recording_rules_as_the_chart_has_them():
    recorded = yaml.safe_load((PROJECT / "charts/nvidia-gpu-exporter/files/recording-rules.yaml").read_text())["groups"]
    assert yaml.safe_load(PLAIN_RULES.read_text())["groups"][-len(recorded) :] == recorded
