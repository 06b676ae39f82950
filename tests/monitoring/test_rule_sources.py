"""What can be told from the rules' files alone, without Helm or Prometheus."""

import re

import pytest
import yaml

from exporter.checks.catalogue import CHECKS
from tests.lab.cache import PROJECT
from tests.monitoring import rules, scenarios
from tools.rules import PLAIN_RULES, alert_name

SOURCES = rules.sources()
PLAIN = rules.by_name(yaml.safe_load(PLAIN_RULES.read_text()))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_every_check_has_its_alert(check):
    rule = PLAIN.get(alert_name(check.name))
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
