"""Generates the kinds of repair in the chart's values and in their schema, and the whole of defaults.yaml."""

import re
import textwrap
from typing import Any

import yaml

from remediator.cluster.policy import Policy
from remediator.plan.model import REPAIRS
from tools import CHART, Files, blocks, yaml_text

_VALUES, _SCHEMA = CHART / "values.yaml", CHART / "values.schema.json"

# defaults.yaml has this section of values.yaml and each one after it, whole.
_FIRST_NEW_SECTION = "host"
# Of the values before it, it has those that no template can do without. The others stay removable with `null`.
_NEEDED = (
    *("image.repository", "image.pullPolicy", "port", "telemetryPath", "log"),
    *("nvidiaVisibleDevices", "nvidiaDriverCapabilities", "computeApps", "nvlink", "hostPort"),
    "serviceAccount.create",
    *("service.enabled", "service.type", "service.port", "serviceMonitor.enabled", "podMonitor.enabled"),
    *("prometheusRule.enabled", "prometheusRule.xidCritical", "prometheusRule.xidWarning"),
    *("grafanaDashboard.enabled", "grafanaDashboard.label", "grafanaDashboard.labelValue", "test"),
)
_DEFAULTS_COMMENT = """\
Generated from values.yaml by `make generate`. Editing this file configures nothing.
These are the defaults that `null` or `helm upgrade --reuse-values` can withhold; see templates/_values.tpl."""

# JSON has no comments, so the schema's own `$comment` keyword marks the place.
_SCHEMA_MARKER = '"$comment": "`make generate` writes these properties.",'
_SCHEMA_BLOCK = re.compile(rf'^( +){re.escape(_SCHEMA_MARKER)}\n\1"properties": {{\n(.*?)^\1}}', re.M | re.S)


def values_file() -> Files:
    """Return values.yaml with each kind of repair at the controller's own default."""
    modes = Policy().repairs
    exceptions = ", ".join(f"`{name}: {mode}`" for name, mode in modes.items() if mode != "auto")
    lines = [
        "# -- `auto`, `approve` or `off` for each kind of repair. A plan takes the strictest of its kinds",
        f"# @default -- {exceptions}; the rest are `auto`",
        "repairs:",
        *(f"  {name}: {modes[name]}  # {summary}" for name, summary in REPAIRS.items()),
    ]
    return {_VALUES: blocks.rewritten(_VALUES, repairs=textwrap.indent("\n".join(lines), "    "))}


def defaults_file() -> Files:
    values = yaml.safe_load(values_file()[_VALUES])
    sections = list(values)
    defaults: dict[str, Any] = {}
    for path in (*_NEEDED, *sections[sections.index(_FIRST_NEW_SECTION) :]):
        section, _, key = path.partition(".")
        if key:
            defaults.setdefault(section, {})[key] = values[section][key]
        else:
            defaults[section] = values[section]
    return {CHART / "defaults.yaml": yaml_text.document(_DEFAULTS_COMMENT, defaults)}


def schema_file() -> Files:
    """Return the schema with a property for each kind of repair. The rest keeps its layout, which is made by hand."""
    text = _SCHEMA.read_text()
    block = _SCHEMA_BLOCK.search(text)
    if not block:
        raise blocks.MarkerError(f"{_SCHEMA} needs the line {_SCHEMA_MARKER} just above the repairs' properties.")
    properties = ",\n".join(f'{block[1]}  "{name}": {{"$ref": "#/definitions/mode"}}' for name in REPAIRS)
    return {_SCHEMA: f"{text[: block.start(2)]}{properties}\n{text[block.end(2) :]}"}
