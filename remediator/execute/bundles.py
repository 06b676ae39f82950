"""Makes a support bundle, with the parts that only the remediator knows."""

import contextlib
import json
import posixpath
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from exporter.bundle import collect, configs, contents
from exporter.host import gather
from exporter.host.facts import Facts
from exporter.host.root import UnreadableError
from remediator.errors import RepairError
from remediator.execute import gpu_test, survey
from remediator.execute.journal import Journal, Run
from remediator.execute.machine import Machine
from remediator.plan.case import Survey


def make(
    machine: Machine,
    settings: gather.Settings,
    facts: Facts,
    *,
    flags: Sequence[str] = (),
    anonymous: bool = False,
    bug_report: bool = False,
    ask_gpus: bool = True,
) -> tuple[bytes, list[str]]:
    """Return the archive, and a sentence for each thing that it lacks. Raises BundleError."""
    now = time.time()
    reach = replace(settings, enter_host=machine.enter if machine.live else ())
    evidence = collect.everything(reach, facts, ask_gpus=ask_gpus, bug_report=bug_report)
    runs: tuple[Run, ...] = ()
    try:
        runs = Journal(machine).runs()
    except RepairError as error:
        evidence.missing.append(f"journal.json: {error}")
    surveyed: Survey | dict[str, Any] = {}
    try:
        surveyed = _stripped(survey.take(machine, facts, runs), evidence)
    except (UnreadableError, OSError) as error:
        evidence.missing.append(f"survey.json: {error}")
    journal = {"version": 1, "repairs": [_without_files(run) for run in runs]}
    found = contents.Contents(
        facts, surveyed, evidence, {"journal.json": journal}, flags, collect.host_names(machine.root)
    )
    return contents.pack(found, now, anonymous=anonymous)


def _stripped(found: Survey, evidence: collect.Evidence) -> Survey:
    """Return the survey without the secrets in its files, and add those files to the evidence."""
    files = dict(found.files)
    for path, text in found.files.items():
        if isinstance(text, str):
            tidy = posixpath.normpath("/" + path.lstrip("/"))  # an import may be named with ".."
            files[path] = evidence.texts[f"files{tidy}"] = configs.strip(path, text)
    return replace(found, files=files)


def _without_files(run: Run) -> dict[str, Any]:
    """The journal itself holds the whole text of each file that a step writes, and digests that could be guessed."""
    document = {
        "number": int(run.id),
        "state": run.state,
        "message": run.message,
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run.started)),
        "updated": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run.updated)),
        "checks": run.checks,
        "steps": [{**record.step.as_json(), "state": record.state, "detail": record.detail} for record in run.steps],
    }
    with contextlib.suppress(KeyError, ValueError):
        document["gpu_test"] = json.loads(run.values[gpu_test.REPORT])
    return document
