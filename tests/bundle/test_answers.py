"""A bundle gives the node's own answers, whatever the fault, the clock or the release that reads it."""

import dataclasses
import json
import shutil
import subprocess
import sys
import time
import types
import typing
from collections.abc import Mapping
from pathlib import Path

import pytest

from exporter.bundle import archive, codec
from exporter.commands import doctor
from exporter.host.facts import Facts, Unknown
from remediator.commands import plan
from remediator.plan.case import Survey
from tests.bundle.conftest import answers, run, save, unpacked
from tests.host.faults import FAULTS
from tests.host.node import GPUS
from tests.repair import faults, terminal
from tests.repair.test_catalogue import FLAGS, broken

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_gets_the_same_diagnosis_advice_and_plan(node, name):
    """doctor's advice is the plan, so one comparison covers both."""
    broken(node, name)
    on_the_node = run(doctor, "--json", f"--host.root={node.path}", *FLAGS)[:2]
    path = save(node, *FLAGS)
    shutil.rmtree(node.path)
    assert run(doctor, "--json", "--bundle", path)[:2] == on_the_node


@pytest.mark.parametrize("fault", [faults.wiped_handler, faults.unwired_rke2, faults.no_driver, faults.gsp_timeout])
def test_the_plan_is_the_same_a_year_later(node, monkeypatch, fault):
    fault(node)
    on_the_node = answers(f"--host.root={node.path}")
    assert on_the_node[3]["steps"]
    path = save(node)
    shutil.rmtree(node.path)
    later = time.time() + 365 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr(subprocess, "Popen", None)  # no program is run
    assert answers("--bundle", path) == on_the_node


def test_a_plan_that_edits_no_stripped_file_keeps_its_hash(node):
    faults.upgraded_driver(node)
    assert run(plan, "--json", "--bundle", save(node))[:2] == run(plan, "--json", f"--host.root={node.path}")[:2]


def test_flags_on_the_command_line_outrank_the_saved_ones(node):
    path = save(node, "--expect.gpus=3", "--expect.driver=580")
    wanted = ("--expect.gpus=2", "--host.disable-check=cdi_stale")
    assert answers("--bundle", path, *wanted) == answers(f"--host.root={node.path}", "--expect.driver=580", *wanted)


def test_a_job_in_the_way_and_its_unit_count_as_on_the_node(node):
    faults.gsp_timeout(node)
    terminal.start_job(node, "0", "1")
    path = save(node)
    plans = []
    for flags in ([], ["--stop-unit=training"]):
        plans.append(run(plan, "--json", "--bundle", path, *flags)[1])
        assert plans[-1] == run(plan, "--json", f"--host.root={node.path}", *flags)[1]
    assert plans[0] != plans[1]


@pytest.mark.parametrize("flag", ["--host.root=/", "--host.kmsg=/dev/null", "--host.bmc"])
def test_a_flag_that_reads_a_node_is_refused(node, flag):
    status, _, errors = run(doctor, "--bundle", save(node), flag)
    assert (status, "cannot be used with --bundle" in errors) == (2, True)


def examples(hint):
    """Return values that together take every branch of an annotation. One that is new to this test fails it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return [value for choice in arguments for value in examples(choice)]
    if origin is typing.Literal:
        return list(arguments)
    if origin is frozenset or (origin is tuple and arguments[-1] is Ellipsis):
        return [origin([value]) for value in examples(arguments[0])]
    if origin is tuple:
        return [tuple(row) for row in in_step(arguments)]
    if origin in (dict, Mapping):
        return [{key: value} for key, value in in_step(arguments)]
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        hints = typing.get_type_hints(hint)
        return [hint(**dict(zip(hints, row, strict=True))) for row in in_step(hints.values())]
    return {str: ["a\udcff\n"], int: [7], float: [0.1, float("inf")], bool: [True], type(None): [None]}[hint]


def in_step(hints):
    columns = list(map(examples, hints))
    return [[column[row % len(column)] for column in columns] for row in range(max(map(len, columns)))]


@pytest.mark.parametrize("kind", [Facts, Survey])
def test_every_fact_comes_back_as_it_was(kind):
    """If this fails for a new fact, exporter/bundle/codec.py has to learn its type."""
    for value in examples(kind):
        assert repr(codec.load(kind, json.loads(json.dumps(codec.dump(value))))) == repr(value)


def repacked(path, change):
    documents = {name: json.loads(text) for name, text in unpacked(path).items() if name.endswith(".json")}
    about = {key: documents["manifest.json"][key] for key in ("release", "created", "flags")}
    del documents["manifest.json"]
    change(documents)
    path.write_bytes(archive.pack({name: json.dumps(each).encode() for name, each in documents.items()}, about, 0))
    return path


def test_what_another_release_did_not_read_is_unknown_and_is_said(node):
    def as_another_release(documents):
        facts = documents["facts.json"]
        del facts["cdi"], documents["verdicts.json"]["gpu_missing"]
        facts["loaded"]["flavour"] = "a newer one"
        facts["a_newer_fact"] = 1

    _, output, remarks = run(doctor, "--json", "--bundle", repacked(save(node), as_another_release))
    statuses = {check["name"]: check["status"] for check in json.loads(output)["checks"]}
    assert (statuses["cdi_stale"], statuses["driver_version_mismatch"]) == ("unknown", "unknown")
    assert statuses["containerd_runtime_missing"] == "pass"
    assert "On the node, cdi_stale was pass" in remarks
    assert "may not have read what they need: gpu_missing" in remarks


def test_an_unknown_fact_is_never_taken_for_its_defaults():
    assert codec.load(Facts, codec.dump(Facts(health=Unknown("why")))).health == Unknown("why")
    with pytest.raises(codec.MismatchError):
        codec.load(Facts, {"expected": codec.dump(Unknown("why"))})


def test_a_bundle_of_format_1_still_gives_its_answers(tmp_path):
    """These files are never rewritten. If this fails, a fact was renamed, or a new one has no default."""
    members = {file.name: file.read_bytes() for file in FORMAT_1.iterdir()}
    (tmp_path / "old.tar.gz").write_bytes(archive.pack(members, {"flags": []}, 0))
    _, diagnosis, _, planned = answers("--bundle", tmp_path / "old.tar.gz")
    statuses = {check["name"]: check["status"] for check in diagnosis["checks"]}
    saved = {name: verdict["status"] for name, verdict in json.loads(members["verdicts.json"]).items()}
    assert {name: statuses[name] for name in saved} == saved
    assert ["nvidia-smi", "--gpu-reset", "-i", GPUS[0]] in [step.get("argv") for step in planned["steps"]]


def test_text_in_a_bundle_cannot_steer_the_terminal(node):
    def poison(documents):
        documents["facts.json"]["owners"]["driver"] = "\x1b[2J"
        documents["facts.json"]["kernel"]["release"] = "\x1b[2J"
        documents["verdicts.json"]["cdi_stale"] = {"status": "\x1b[2J"}

    faults.gsp_timeout(node)
    path = repacked(save(node), poison)
    for command in (doctor, plan):
        _, output, errors = run(command, "--bundle", path)
        assert "\\x1b[2J" in errors
        assert "\x1b" not in output + errors


def test_neither_plan_nor_the_server_loads_the_bundles_code():
    code = (
        "import sys, exporter.commands.serve, exporter.commands.doctor, remediator.commands.plan; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith("exporter.bundle")] == []
