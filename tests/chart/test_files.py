"""Files that repeat one another still agree."""

import json

import pytest
import yaml

import exporter
from tests.chart.helm import CHART, PREDECESSOR
from tests.lab.cache import PROJECT
from tests.lab.process import run
from tests.lab.tools import tool


def load(path):
    return yaml.safe_load(path.read_text())


def leaves(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


VALUES = load(CHART / "values.yaml")
INHERITED = load(PREDECESSOR / "values.yaml")


def test_inherited_values_keep_their_names_and_defaults():
    ours, theirs = dict(leaves(VALUES)), dict(leaves(INHERITED))
    assert {path for path, value in theirs.items() if ours.get(path) != value} == {"image.repository", "resources"}


def test_every_new_value_has_a_default_that_reuse_values_cannot_withhold():
    new = {section: values for section, values in VALUES.items() if section not in INHERITED}
    defaults = load(CHART / "defaults.yaml")
    assert {section: defaults[section] for section in new} == new
    assert [leaf for leaf in leaves(defaults) if leaf not in leaves(VALUES)] == []
    added = dict(leaves(VALUES)).keys() - dict(leaves(INHERITED | new)).keys()
    assert added == {"resources.requests.cpu", "resources.requests.memory"}, "new values go in a new section"


def test_every_template_prepares_the_values():
    templates = [path for path in (CHART / "templates").rglob("[!_]*") if path.is_file()]
    assert [path.name for path in templates if '"nvidia-gpu-exporter.prepare"' not in path.read_text()] == []


def test_the_schema_knows_every_value():
    def unknown(values, schema, prefix=""):
        for key, value in values.items() if "properties" in schema else ():
            if key not in schema["properties"]:
                yield prefix + key
            elif isinstance(value, dict):
                yield from unknown(value, schema["properties"][key], f"{prefix}{key}.")

    assert list(unknown(VALUES, json.loads((CHART / "values.schema.json").read_text()))) == []


def test_the_chart_ships_this_version():
    chart = load(CHART / "Chart.yaml")
    assert chart["version"] == chart["appVersion"] == exporter.__version__


@pytest.mark.lab
def test_the_workflows_pass_actionlint():
    workflows = sorted((PROJECT / ".github/workflows").iterdir())
    assert workflows
    assert run(tool("actionlint"), *workflows, cwd=PROJECT, check=False).stdout == ""
