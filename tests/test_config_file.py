"""YAML as people type it is read as they meant it, or refused with the cause."""

from datetime import time

import pytest

from exporter.config_file import ConfigError, load_yaml
from exporter.host import kernel
from remediator.cluster import policy


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "file.yaml").write_text(text)
        return tmp_path / "file.yaml"

    return saved


def test_a_leading_zero_is_not_octal(saved):
    assert kernel.load_policy(saved("version: 1\nxid: {074: ignore}\n")) == kernel.Policy({74: "ignore"}, {})
    assert load_yaml(saved("basic_auth_users: {0123: x}\n")) == {"basic_auth_users": {"0123": "x"}}
    assert policy.load(saved("version: 01\nattempts: 010\n")).attempts == 10
    with pytest.raises(ConfigError, match="appears twice"):
        kernel.load_policy(saved("version: 1\nxid: {074: ignore, 74: reboot}\n"))


def test_a_time_of_day_needs_no_quotes(saved):
    (window,) = policy.load(saved("version: 1\nwindows:\n  - {days: [mon], start: 20:00, end: 06:00}\n")).windows
    assert (window.start, window.end) == (time(20), time(6))


def test_a_key_in_two_spellings_is_refused(saved):
    with pytest.raises(ConfigError, match="'dryRun' and 'dryrun' are the same key"):
        policy.load(saved("version: 1\ndryRun: true\ndryrun: false\n"))


@pytest.mark.parametrize("value", ["!!bool hunter2", "!!int hunter2", "!!timestamp hunter2", "!!float ''", "!!map x"])
def test_a_value_that_does_not_fit_its_tag_is_named_by_its_line(saved, value):
    with pytest.raises(ConfigError, match="line 2") as refusal:
        load_yaml(saved(f"version: 1\ndryRun: {value}\n"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("shape", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_that_stand_for_billions_of_values_are_refused(saved, shape):
    lines = [f"a{n}: &a{n} " + shape.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    with pytest.raises(ConfigError, match="with its aliases written out"):
        load_yaml(saved("\n".join(["a0: &a0 {x: 1}", *lines])))


def test_an_ordinary_alias_works_and_one_that_contains_itself_does_not(saved):
    assert load_yaml(saved("a: &a {x: 1}\nb: {<<: *a, y: 2}\n"))["b"] == {"x": 1, "y": 2}
    with pytest.raises(ConfigError, match="aliases"):
        load_yaml(saved("a: &a [*a]\n"))
