"""Journals that were damaged, moved away or written by a newer release."""

import json

import pytest

from remediator.commands import history
from remediator.errors import RepairError
from remediator.execute.journal import BACKUPS, RUNS
from remediator.plan.actions import STATE
from tests.repair import faults, simulated
from tests.repair.simulated import repair
from tests.repair.test_engine import started

FIRST = f"{RUNS}/000001.json"
SPEC = "/etc/cdi/nvidia.yaml"
ACTION = ("steps", 0, "step", "action")


@pytest.fixture
def engine(node):
    faults.stale_cdi(node)
    return simulated.engine(node)


def change(node, place, value):
    document = parent = json.loads(node.at(FIRST).read_text())
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    node.write(FIRST, json.dumps(document))


def places(value, place=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*place, key)
        yield from places(item, (*place, key))


@pytest.mark.parametrize("gone", [(FIRST,), (FIRST, BACKUPS), (FIRST, f"{STATE}/last-run.json")])
def test_a_number_is_never_used_twice(node, engine, gone):
    repair(engine)
    node.remove(*gone)
    faults.stale_cdi(node)
    node.write(SPEC, node.at(SPEC).read_text() + "# newer\n")
    assert repair(engine).id == "000002"
    assert node.at(f"{BACKUPS}/000002{SPEC}").read_text().endswith("# newer\n")


@pytest.mark.parametrize("text", ["", "[]", '{"number": "9"}', '{"number": -3}', '{"number": 1e99}'])
def test_a_damaged_counter_stops_nothing(node, engine, text):
    repair(engine)
    node.write(f"{STATE}/last-run.json", text)
    faults.stale_cdi(node)
    assert repair(engine).id == "000002"


def test_every_field_of_the_wrong_type_is_named(node, engine):
    repair(engine)
    text = node.at(FIRST).read_text()
    every = list(places(json.loads(text)))
    assert len(every) > 30
    for place in every:
        for value in (None, [[7]]):
            node.write(FIRST, text)
            change(node, place, value)
            with pytest.raises(RepairError, match=rf"000001.json is damaged: .*{place[0]}|is damaged: step"):
                engine.runs()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("started", 1e300),
        ("updated", float("nan")),
        ("started", True),
        ("id", "../7"),
        ("id", "000002"),
        ("owed", [[]]),
    ],
)
def test_an_impossible_value_is_damage(node, engine, field, value):
    repair(engine)
    change(node, (field,), value)
    with pytest.raises(RepairError, match="is damaged"):
        engine.runs()


def test_a_newer_releases_fields_are_kept(node, engine):
    started(engine)
    for place in (("asked_by",), ("steps", 0, "took"), ("steps", 0, "step", "hint")):
        change(node, place, {"a": [1]})
    assert engine.advance().state == "succeeded"
    document = json.loads(node.at(FIRST).read_text())
    assert [document["asked_by"], document["steps"][0]["took"], document["steps"][0]["step"]["hint"]] == [
        {"a": [1]}
    ] * 3


def test_an_action_with_a_newer_field_is_not_run_but_can_be_cancelled(node, engine):
    started(engine)
    change(node, (*ACTION, "only_gpus"), ["0"])
    with pytest.raises(RepairError, match=r"written by a newer release.*only_gpus"):
        engine.advance()
    assert engine.cancel().state == "cancelled"
    assert "only_gpus" in node.at(FIRST).read_text()
    assert repair(engine).state == "succeeded"


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("version",), 2),
        (("state",), "paused"),
        ((*ACTION, "do"), "Levitate"),
        (("steps", 0, "step", "repair"), "magic"),
    ],
)
def test_what_only_a_newer_release_knows_is_not_called_damage(node, engine, place, value):
    repair(engine)
    change(node, place, value)
    with pytest.raises(RepairError, match="was written by a newer release") as error:
        engine.runs()
    assert "damaged" not in str(error.value)


def test_history_shows_a_journals_text_as_text(node, capsys):
    faults.stale_cdi(node)
    simulated.repair(simulated.engine(node))
    file = node.at(f"{RUNS}/000001.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "checks": ["\x1b[2J"]}))
    for words in ([], ["1"]):
        assert history.main([f"--host.root={node.path}", *words]) == 0
        assert "\\x1b[2J" in capsys.readouterr().out
