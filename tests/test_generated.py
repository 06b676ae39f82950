"""The generated files are current, and a new row in the catalogue reaches all of them."""

import dataclasses
import json
import re

import pytest
import yaml

from exporter.checks.catalogue import CHECKS
from remediator.cluster.policy import Policy
from remediator.plan.model import REPAIRS
from tests.lab.tools import tool
from tools import PROJECT, blocks, generators, programs, rules, values


def stale(table):
    return [str(path.relative_to(PROJECT)) for generator in table for path in generators.stale(generator)]


def test_the_files_that_need_no_helm_are_current():
    assert stale(generators.WITHOUT_HELM) == [], "run `make generate`"


@pytest.mark.lab
def test_the_files_that_need_helm_are_current():
    tool("helm4"), tool("helm-docs")  # The test is skipped where they cannot be installed.
    assert stale(generators.WITH_HELM) == [], "run `make generate`"


def text_of(generator):
    (text,) = generator().values()
    return text


def test_a_new_kind_of_repair_reaches_the_values_the_defaults_and_the_schema(monkeypatch):
    modes = {**Policy().repairs, "never_a_real_kind": "approve"}
    monkeypatch.setattr(values, "REPAIRS", {**REPAIRS, "never_a_real_kind": "Do nothing"})
    monkeypatch.setattr(values, "Policy", lambda: Policy(repairs=modes))

    for generator in (values.values_file, values.defaults_file):
        assert yaml.safe_load(text_of(generator))["remediator"]["policy"]["repairs"] == modes
    schema = json.loads(text_of(values.schema_file))
    for key in ("remediator", "policy", "repairs"):
        schema = schema["properties"][key]
    assert list(schema["properties"]) == list(modes)
    assert len(stale([values.values_file, values.defaults_file, values.schema_file])) == 3


def test_a_new_check_gets_its_alert(monkeypatch):
    check = dataclasses.replace(CHECKS[0], name="clocks_low", alert_after=180)
    monkeypatch.setattr(rules, "CHECKS_WITH_ALERTS", (*rules.CHECKS_WITH_ALERTS, check))
    rule = yaml.safe_load(text_of(rules.check_rules))["rules"][-1]
    assert (rule["alert"], rule["defaults"]["for"]) == ("NvidiaHostClocksLow", "3m")
    assert rule["expr"] == 'nvidia_host_check_failed{check="clocks_low"} == 1'


def test_only_the_named_block_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    before, after = "# Title\n<!-- BEGIN rows: written by `make generate` -->\n", "<!-- END rows -->\n"
    other = "<!-- BEGIN rows_too -->\nkept\n<!-- END rows_too -->\n"
    page.write_text(f"{before}old\n\nlines\n{after}{other}")

    text = blocks.rewritten(page, rows=blocks.table(("Check", "Repair"), [("`a`", "one | two\nthree")]))

    assert text == f"{before}| Check | Repair |\n|---|---|\n| `a` | one \\| two three |\n{after}{other}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# BEGIN rows\nthe rest of the file\n", "0 comments that start with `END rows`"),
        ("# BEGIN rows\n# BEGIN rows\n# END rows\n", "2 comments that start with `BEGIN rows`"),
        ("# END rows\n# BEGIN rows\n", "`END rows` before `BEGIN rows`"),
    ],
)
def test_damaged_markers_are_refused(tmp_path, text, said):
    (tmp_path / "values.yaml").write_text(text)
    with pytest.raises(blocks.MarkerError, match=said):
        blocks.rewritten(tmp_path / "values.yaml", rows="new")


def test_a_program_that_fails_is_quoted():
    with pytest.raises(OSError, match="sh exited with 3:\nno such template"):
        programs.run("/bin/sh", "-c", "echo no such template >&2; exit 3")


def test_the_generators_import_nothing_from_the_tests():
    sources = [*PROJECT.glob("tools/*.py"), *PROJECT.glob("dashboards/*.py")]
    assert [path.name for path in sources if re.search(r"^\s*(from|import) tests\b", path.read_text(), re.M)] == []
