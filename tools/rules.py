"""Generates the alert of each check, and the rule file for a Prometheus without the Operator."""

from exporter.checks.catalogue import CHECKS
from exporter.checks.verdict import Check
from tools import CHART, PROJECT, Files, helm, yaml_text

SOURCES = CHART / "files/rules"
PLAIN_RULES = PROJECT / "deploy/prometheus-rules.yaml"

_KEY_ORDER = ("alert", "expr", "for", "labels", "annotations")


def alert_name(check: str) -> str:
    return "NvidiaHost" + check.title().replace("_", "")


def check_rules() -> Files:
    """Return the chart's rule group for the checks, in the format that templates/_rules.tpl describes."""
    group = {"name": "nvidia-gpu-host", "rules": [_rule(check) for check in CHECKS]}
    return {SOURCES / "checks.yaml": yaml_text.document(_origin("exporter/checks/catalogue.py"), group)}


def plain_rules() -> Files:
    """Return the rules as Helm renders them with the chart's defaults."""
    groups = []
    for group in helm.render("templates/prometheusrule.yaml", "prometheusRule.enabled=true")["spec"]["groups"]:
        rules = [{key: rule[key] for key in _KEY_ORDER if key in rule} for rule in group["rules"]]
        groups.append({"name": group["name"], "rules": rules})
    return {PLAIN_RULES: yaml_text.document(_origin("the Helm chart"), {"groups": groups})}


def _rule(check: Check) -> dict[str, object]:
    return {
        "alert": alert_name(check.name),
        "values": f"host.rules.checks.{check.name}",
        "defaults": {"for": f"{check.alert_after // 60}m", "severity": check.severity},
        "expr": f'nvidia_host_check_failed{{check="{check.name}"}} == 1',
        "labels": {"check": check.name},
        "summary": f"${{node}}: {check.meaning.removesuffix('.')}",
        "description": f"Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: {check.repair}",
        "runbook": f"runbook.md#{check.name}",
    }


def _origin(source: str) -> str:
    return f"Generated from {source} by `make generate`. See docs/alerts.md."
