"""Generates the alert of each check, and the rule files for a Prometheus and an Alertmanager without the Operator."""

from typing import Any

from exporter.checks.catalogue import BY_NAME, CHECKS_WITH_ALERTS, SUBJECTS
from exporter.checks.rows.gpus import GPU_NEEDS_REPLACEMENT, GPU_NEEDS_RESET
from exporter.checks.rows.health import HEALTH_CHECKS
from exporter.checks.verdict import DISRUPTIONS, Check
from tools import CHART, PROJECT, Files, helm, yaml_text

SOURCES = CHART / "files/rules"
PLAIN_RULES = PROJECT / "deploy/prometheus-rules.yaml"
PLAIN_INHIBIT_RULES = PROJECT / "deploy/alertmanager-inhibit-rules.yaml"

_ASK_DOCTOR = "The command below says what to do."
# This Prometheus template lists the devices behind an alert, each with the GPUs that it serves.
_DEVICES = (
    "{{ range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }}"
    " [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}"
)
# As a label, the GPU would start a new alert whenever the set of faulty GPUs changed. So the description looks it up.
_WHICH_GPUS = (
    '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}'
    "GPU {{ .Labels.pci_bus_id }}. {{ end }}"
)
_KEY_ORDER = ("record", "alert", "expr", "for", "labels", "annotations")


def alert_name(check: str) -> str:
    return "NvidiaHost" + check.title().replace("_", "")


def check_rules() -> Files:
    """Return the chart's rule group for the checks, in the format that templates/_rules.tpl describes."""
    group = {"name": "nvidia-gpu-host", "rules": [_rule(check) for check in CHECKS_WITH_ALERTS]}
    return {SOURCES / "checks.yaml": yaml_text.document(_origin("exporter/checks/catalogue.py"), group)}


def plain_rules() -> Files:
    """Return the rules as Helm renders them with the chart's defaults."""
    groups = []
    settings = "prometheusRule.enabled=true,host.rules.kubectl=false"
    for group in helm.render("templates/prometheusrule.yaml", settings)["spec"]["groups"]:
        rules = [{key: rule[key] for key in _KEY_ORDER if key in rule} for rule in group["rules"]]
        groups.append({key: group[key] for key in ("name", "interval") if key in group} | {"rules": rules})
    return {PLAIN_RULES: yaml_text.document(_origin("the Helm chart"), {"groups": groups})}


def plain_inhibit_rules() -> Files:
    """Return the chart's inhibit rules in the form of Alertmanager's own config."""
    spec = helm.render("templates/inhibit-rules.yaml", "host.rules.inhibit.enabled=true")["spec"]
    rules = [plain_inhibit_rule(rule) for rule in spec["inhibitRules"]]
    return {PLAIN_INHIBIT_RULES: yaml_text.document(_origin("the Helm chart"), {"inhibit_rules": rules})}


def plain_inhibit_rule(rule: dict[str, Any]) -> dict[str, list[str]]:
    def matchers(side: str) -> list[str]:
        return [f'{each["name"]}{each["matchType"]}"{each["value"]}"' for each in rule[side]]

    sides = {"source_matchers": matchers("sourceMatch"), "target_matchers": matchers("targetMatch")}
    return sides | {"equal": rule["equal"]}


def priority(check: Check) -> int:
    """Rank a check for the node's summary: a cause above its effects, and a larger repair above a smaller one."""
    if check.name == GPU_NEEDS_REPLACEMENT:
        return 90
    own = 60 + 5 * DISRUPTIONS.index(check.disruption)
    return min([own, *(priority(BY_NAME[cause]) - 1 for cause in check.depends_on)])


def _rule(check: Check) -> dict[str, object]:
    repair = check.repair
    if check.name == GPU_NEEDS_RESET:  # The Xid stays in the kernel's log.
        repair += " After a reset by hand, run ${ack}."
    which = _WHICH_GPUS if check in (*SUBJECTS["GPU health"], *SUBJECTS["PCIe"]) else ""
    return {
        "alert": alert_name(check.name),
        "values": f"host.rules.checks.{check.name}",
        "defaults": {"for": f"{check.alert_after // 60}m", "severity": check.severity},
        "expr": f'nvidia_host_check_failed{{check="{check.name}"}} == 1',
        "labels": {"check": check.name},
        "summary": f"${{node}}: {check.meaning.removesuffix('.')}{_DEVICES if check.name in HEALTH_CHECKS else ''}",
        "description": f"{which}For the evidence, run ${{doctor}}. Repair: {repair}",
        "priority": priority(check),
        "action": f"{check.meaning} {_ASK_DOCTOR if check.repairer == 'person' else repair}",
        "runbook": f"runbook.md#{check.name}",
    }


def _origin(source: str) -> str:
    return f"Generated from {source} by `make generate`. See docs/alerts.md."
