"""Observes what operators and their scripts rely on: flags, routes, metrics, alerts, chart values and JSON keys.

Each subject is a tree of plain data, taken from the running code wherever it can be run. To pin a release, run
`python -m tests.release.interface` in its checkout and commit the folder that this writes.
"""

import argparse
import asyncio
import contextlib
import importlib
import io
import json
import re
import shutil
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

import yaml
from aiohttp.test_utils import make_mocked_request

import exporter
from exporter.checks.catalogue import CHECKS
from remediator.cluster import metrics as controller_metrics
from remediator.cluster.controller import Controller
from remediator.cluster.intake import Intake
from remediator.cluster.policy import Policy
from remediator.plan.model import REPAIRS
from tests.gpu import standin
from tests.host.node import healthy
from tests.release import stored
from tests.repair import faults
from tests.serving import serve

PROJECT = Path(exporter.__file__).parents[1]
CHART = PROJECT / "charts/nvidia-gpu-exporter"
KERNEL_LOGS = PROJECT / "tests/kernel/logs"
PROGRAMS = {"nvidia-gpu-exporter": "exporter.__main__", "nvidia-gpu-remediator": "remediator.__main__"}


def commands(scratch):
    """Return the flags and arguments of every command that the programs' own help lists."""
    listed = {
        "nvidia-gpu-exporter": ["", *re.findall(r"^  nvidia-gpu-exporter (\w+)", _run("nvidia-gpu-exporter -h"), re.M)],
        "nvidia-gpu-remediator": re.findall(r"^  (\w+)  ", _run("nvidia-gpu-remediator --help"), re.M),
    }
    lines = [f"{program} {word}".strip() for program, words in listed.items() for word in words]
    found = {line: _describe(_parser_of(line)) for line in lines}
    for program in PROGRAMS:
        found[f"{program} --version"] = _run(f"{program} --version").strip().replace(exporter.__version__, "VERSION")
    return found


def routes(scratch):
    """Return the status and the content type of each route."""
    found = {"exporter": {}, "controller": {}}
    with serve("--collect.backend=demo") as served:
        for path in ("/", "/metrics", "/-/healthy", "/-/ready", "/absent"):
            try:
                response = urllib.request.urlopen(served.url + path, timeout=60)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                found["exporter"][f"GET {path}"] = f"{response.status} {response.headers.get_content_type()}"
    for method, path in (("GET", "/metrics"), ("GET", "/-/healthy"), ("GET", "/-/ready"), ("POST", "/alerts")):
        response = asyncio.run(_ask_controller(scratch, method, path))
        found["controller"][f"{method} {path}"] = f"{response.status} {response.content_type}"
    return found


def metrics(scratch):
    """Return the type and the label names of each metric, for each way of running the exporter and the controller."""
    node = healthy(scratch / "node")
    node.dkms(faults.OLD, state="added")
    node.remove(f"/usr/src/nvidia-{faults.OLD}")  # A DKMS entry without its source is a warning.
    node.log(
        "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 21 LTSSM Fault Up",
        "NVRM: GPU 0000:5e:00.0: RmInitAdapter failed! (0x62:0x65:1800)",
    )
    demo = scratch / "demo.yaml"
    demo.write_text("faults: [{kind: xid, xid: 94}, {kind: nvlink, gpu: 1}]")
    smi = standin.Smi(scratch, standin.h100s(1))
    nvml = standin.Nvml(standin.build(scratch), scratch)
    extras = ("--collect.compute-apps", "--collect.compute-apps-mig", "--collect.pcie-throughput")
    return {
        "demo": _scrape("nvidia_smi_gpu_up", "--collect.backend=demo", f"--demo-config={demo}", *extras),
        "exec": _scrape("nvidia_smi_gpu_up", smi.flag, "--collect.compute-apps"),
        "nvml": _scrape("nvidia_smi_sm_activity_ratio", "--collect.backend=nvml", *extras, env=nvml.env),
        "host": _scrape(
            "nvidia_host_check_warning nvidia_host_xid_info", "--collect.backend=none", f"--host.root={node.path}"
        ),
        "controller": _families(asyncio.run(_ask_controller(scratch, "GET", "/metrics")).body.decode()),
    }


def alerts(scratch):
    """Return the labels of each alert, in the chart and in the plain rule file."""
    sources = [rule for path in sorted(CHART.glob("files/rules/*.yaml")) for rule in _yaml(path)["rules"]]
    plain = [rule for group in _yaml(PROJECT / "deploy/prometheus-rules.yaml")["groups"] for rule in group["rules"]]
    return {
        "chart": {
            rule["alert"]: {
                "labels": {**rule.get("labels", {}), "severity": rule["defaults"]["severity"]},
                "values": rule["values"],
                "settings": sorted(rule["defaults"]),
            }
            for rule in sources
        },
        "plain": {rule["alert"]: rule["labels"] for rule in plain if "alert" in rule},
    }


def chart_values(scratch):
    """Return the paths that values.yaml gives a default, and those that the schema accepts."""
    schema = json.loads((CHART / "values.schema.json").read_text())
    return {"defaults": sorted(set(_paths(_yaml(CHART / "values.yaml")))), "schema": sorted(_schema_paths(schema))}


def names(scratch):
    return {"checks": [check.name for check in CHECKS], "repairs": list(REPAIRS)}


def json_keys(scratch):
    """Return the path of every key in each command's JSON, on nodes that bring all of them out."""
    found = {}

    def add(command, *arguments):
        document = json.loads(_run(command, *arguments))
        found[command] = sorted({*found.get(command, ()), *_paths(document), f"version={document['version']}"})

    for fault in (faults.upgraded_driver, faults.bare_template, faults.old_fabric_manager, faults.no_driver):
        node = healthy(scratch / fault.__name__)
        fault(node)
        for command in ("exporter doctor", "remediator plan", "remediator install --dry-run"):
            add(f"nvidia-gpu-{command} --json", f"--host.root={node.path}")
    node = healthy(scratch / "repaired")
    for journal in sorted(stored.FIRST.glob("journals/*.json")):
        shutil.copy(journal, stored.journal_path(node))
        add("nvidia-gpu-remediator history --json", f"--host.root={node.path}")
    for log in sorted(KERNEL_LOGS.iterdir()):
        add("nvidia-gpu-exporter xid --json", str(log))
    return found


SUBJECTS = (commands, routes, metrics, alerts, chart_values, names, json_keys)


def _run(command, *arguments):
    """Run a command in this process, and return what it printed."""
    argv, printed = [*command.split(), *arguments], io.StringIO()
    main = importlib.import_module(PROGRAMS[argv[0]]).main
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        main()
    return printed.getvalue()


def _parser_of(command):
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        _run(command, "--help")
    return print_help.call_args.args[0]


def _describe(parser):
    """Return each flag under its spellings, and each positional argument under its place."""
    found, required = {}, []
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        default = action.default
        if isinstance(default, str) and action.type:
            default = action.type(default)
        facts = {"takes": 1 if action.nargs is None else action.nargs, "default": json.dumps(stored.plain(default))}
        if action.choices:
            facts["choices"] = list(action.choices)
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            found[name] = facts
        if action.required and action.nargs != "*":
            required.append(name)
    return {**found, "required": " ".join(sorted(required))}  # A string, so that the list may not grow.


def _scrape(awaited, *flags, env=None):
    """Return the families of the first scrape that has each of the `awaited` metrics, which appear last."""
    with serve(*flags, env=env) as served:
        return _families(served.scrape_until(lambda scrape: all(map(scrape.all, awaited.split()))).text)


def _families(text):
    found = {name: {f"type={kind}"} for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M)}
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        found[name].update(re.findall(r'(\w+)="(?:[^"\\]|\\.)*"', labels))
    return {name: sorted(facts) for name, facts in found.items()}


async def _ask_controller(scratch, method, path):
    """Ask a controller that has no API server, and has been handed the first release's objects instead."""
    token = scratch / "token"
    token.write_text("a-token-that-is-long-enough")
    controller = Controller(None, "gpu", Policy())
    state = controller.state
    for mirror in (state.nodes, state.repairs, state.fleets, state.kured):
        mirror.connected = True
    state.fleets.put(stored.read_json(stored.FIRST / "cluster/fleet-busy.json"))
    state.repairs.put(stored.read_json(stored.FIRST / "cluster/repair-Repairing.json"))
    intake = Intake(None, state, Policy(), token)
    handler = intake if method == "POST" else controller_metrics.Routes(controller, intake)
    return await handler(make_mocked_request(method, path))


def _yaml(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{key}".removeprefix(".")
            yield inner
            yield from _paths(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")


def _schema_paths(schema, prefix=""):
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from _schema_paths(inner, f"{prefix}{key}.")


def pin():
    folder = stored.HERE / exporter.__version__ / "interface"
    folder.mkdir(parents=True, exist_ok=True)
    for subject in SUBJECTS:
        with tempfile.TemporaryDirectory() as scratch:
            stored.write_yaml(folder / f"{subject.__name__}.yaml", subject(Path(scratch)))


if __name__ == "__main__":
    pin()
