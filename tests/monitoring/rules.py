"""The rules as the chart holds them, and as it renders them."""

import yaml

from tests.chart.helm import render
from tools.rules import SOURCES

RECORDING_RULES = SOURCES.parent / "recording-rules.yaml"


def sources():
    return [rule for path in sorted(SOURCES.glob("*.yaml")) for rule in yaml.safe_load(path.read_text())["rules"]]


def rendered(values=None, **options):
    """The `spec` of the chart's PrometheusRule, which is also a rule file."""
    values = values or {}
    values = {**values, "prometheusRule": {"enabled": True, **values.get("prometheusRule", {})}}
    (resource,) = [item for item in render(values, **options) if item["kind"] == "PrometheusRule"]
    return resource["spec"]


def by_name(spec):
    return {rule["alert"]: rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule}


def switched(rules, enabled, values=None):
    """The chart values that switch these rules on or off, added to `values`."""
    values = {} if values is None else values
    for rule in rules:
        table = values
        for key in rule["values"].split("."):
            table = table.setdefault(key, {})
        table["enabled"] = enabled
        if rule["values"].startswith("remediator."):
            values["remediator"]["enabled"] = True
    return values
