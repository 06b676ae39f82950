"""The record of every repair, one file each, written before and after every step. It is also the lock's home."""

import contextlib
import fcntl
import functools
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, field, replace
from typing import Any, Literal

from exporter.checks.verdict import Disruption
from exporter.frozen import frozen
from exporter.host.root import MIB, Root, UnreadableError
from remediator.errors import BusyError, RepairError
from remediator.execute import files, stored
from remediator.execute.machine import RUN, Machine
from remediator.plan import actions
from remediator.plan.actions import STATE, Argv
from remediator.plan.model import Plan, Step

RUNS, BACKUPS = f"{STATE}/runs", f"{STATE}/backups"
KEPT_RUNS, KEPT_BACKUPS = 100, 20
UNRESTORED = "unrestored"  # in Run.values: what was still wrong when the run ended
GPU_TEST = "gpu test"  # in Run.values: see Run.gpu_test
BUNDLE, NO_BUNDLE = "bundle", "no bundle"  # in Run.values: where its evidence was saved, or why it was not
_VERSION = 1
_LAST_NUMBER = f"{STATE}/last-run.json"
_NUMBER = re.compile(r"[0-9]{1,12}")
_YEAR_9999 = 253_370_764_800

State = Literal["running", "awaiting_reboot", "rebooting", "verifying", "succeeded", "failed", "cancelled"]
StepState = Literal["pending", "running", "done", "skipped", "failed"]


@frozen
class StepRecord:
    step: Step
    state: StepState = "pending"
    detail: str = ""

    @property
    def summary(self) -> str:
        return self.step.summary


@frozen
class Run:
    id: str  # a serial number
    label: str
    checks: tuple[str, ...]
    plan_hash: str
    steps: tuple[StepRecord, ...]
    started: float
    updated: float
    boot_id: str  # of the boot in which it last moved
    proves: tuple[str, ...] = ()
    state: State = "running"
    message: str = ""
    escalates: bool = False
    held: bool = False
    acknowledged: bool = False
    owed: tuple[Argv, ...] = ()  # the rollback of what is stopped, unloaded or unconfirmed right now
    values: Mapping[str, str] = field(default_factory=dict)  # what one step leaves for a later one
    unknown: tuple[tuple[stored.Place, Any], ...] = ()  # a newer release's fields, which are saved again as they are

    @property
    def is_open(self) -> bool:
        return self.state not in ("succeeded", "failed", "cancelled")

    @property
    def repairs(self) -> tuple[str, ...]:
        return Plan(tuple(record.step for record in self.steps)).repairs

    @property
    def disruption(self) -> Disruption:
        return Plan(tuple(record.step for record in self.steps)).disruption

    @property
    def unknown_instructions(self) -> list[str]:
        """Return the fields of actions that only a newer release knows. To ignore one would change what a step does."""
        return [stored.spelled(place) for place, _ in self.unknown if place[2:4] == ("step", "action")]

    @property
    def left_something_down(self) -> bool:
        """Return whether the run ended with something not restored that it had stopped, changed or destroyed."""
        return UNRESTORED in self.values

    @property
    def gpu_test(self) -> str:
        """Return "" if the run needs no GPU test, "required" until it has run, then "passed", "fault" or "unknown"."""
        return self.values.get(GPU_TEST, "")

    @property
    def is_unproved(self) -> bool:
        """Return whether the GPU test ran and did not pass. No check can see that."""
        return self.gpu_test in ("fault", "unknown")

    @property
    def has_rebooted(self) -> bool:
        return any(isinstance(record.step.action, actions.Reboot) and record.state == "done" for record in self.steps)


class Journal:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def runs(self) -> tuple[Run, ...]:
        """Return every run, the oldest first."""
        root = self._machine.root
        try:
            names = [name for name in root.names(RUNS) if name.endswith(".json")]
            texts = {name: root.text(f"{RUNS}/{name}", 8 * MIB) for name in names if root.exists(f"{RUNS}/{name}")}
        except UnreadableError as error:
            raise RepairError(f"{error}. Only root can read the journal.") from None
        return tuple(_parse(f"{RUNS}/{name}", text) for name, text in texts.items())

    def open_run(self) -> Run | None:
        return next((run for run in self.runs() if run.is_open), None)

    def take_number(self) -> str:
        """Return a run's id that was never used, even by a journal that has since been moved away."""
        root = self._machine.root
        names = [*root.names(RUNS), *root.names(BACKUPS)]
        used = [int(match[0]) for match in map(_NUMBER.match, names) if match]
        number = max([_last_number(root), *used]) + 1
        files.write(root, _LAST_NUMBER, json.dumps({"version": 1, "number": number}))
        return f"{number:06}"

    def save(self, run: Run) -> None:
        """Write the run for root's eyes only, since a step holds the whole text of a file, with any password in it."""
        document = {"version": _VERSION, **asdict(run)}
        for entry, record in zip(document["steps"], run.steps, strict=True):
            action = record.step.action
            entry["step"]["action"] = {**actions.stored_fields(action), "do": actions.stored_name(action)}
        stored.put_back(document, document.pop("unknown"))
        files.write(self._machine.root, f"{RUNS}/{run.id}.json", json.dumps(document, indent=1), mode=0o600)

    def back_up(self, run: Run, path: str) -> None:
        """Copy a file once for each run, so that doing a step again does not replace the original."""
        root, copy = self._machine.root, f"{BACKUPS}/{run.id}{path}"
        if not root.exists(copy) and (data := root.read(path, 64 * MIB)) is not None:
            files.make_directory(root.locate(BACKUPS), 0o700)
            files.write(root, copy, data, like=path)

    def prune(self) -> None:
        root = self._machine.root
        for name in [name for name in root.names(RUNS) if name.endswith(".json")][:-KEPT_RUNS]:
            files.remove(root, f"{RUNS}/{name}")
        for name in root.names(BACKUPS)[:-KEPT_BACKUPS]:
            shutil.rmtree(root.locate(BACKUPS) / name, ignore_errors=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock, which the kernel releases if we die. It is in /run, so a full disk cannot keep it from us."""
        directory = self._machine.root.locate(RUN)
        try:
            files.make_directory(directory, 0o700)
            descriptor = os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise RepairError(f"Cannot open {RUN}/lock: {error.strerror}. A repair needs root.") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(
                    "Another repair is at work on this host. `nvidia-gpu-remediator history` shows how far it is."
                ) from None
            yield
        finally:
            os.close(descriptor)


def cancel_marker(run_id: str) -> str:
    return f"{RUN}/cancel-{run_id}"


def _last_number(root: Root) -> int:
    """Return the counter, or 0 if it is absent or damaged. The names of journals and backups then serve."""
    try:
        number = json.loads(root.text(_LAST_NUMBER))["number"]
    except (ValueError, KeyError, TypeError, RecursionError, UnreadableError):
        return 0
    return number if _NUMBER.fullmatch(repr(number)) else 0


@functools.lru_cache(maxsize=2 * KEPT_RUNS)
def _parse(path: str, text: str) -> Run:
    """Return the run. The agent reads every journal again and again, and all but the last never change."""
    try:
        run = _run(json.loads(text))
        if path != f"{RUNS}/{run.id}.json" or not _NUMBER.fullmatch(run.id):
            raise ValueError("its id is not the number in its name")
        return run
    except stored.NewerError as error:
        raise RepairError(
            f"{path} was written by a newer release: {error}. "
            "Upgrade the remediator, or move the file out of that directory if that repair has ended."
        ) from None
    except (ValueError, RecursionError) as error:
        raise RepairError(f"{path} is damaged: {error}. Move it out of that directory, then try again.") from None


def _run(document: Any) -> Run:
    version = _take(document, "version", int, ())
    if version > _VERSION:
        raise stored.NewerError(f"its format version is {version}, and this release reads {_VERSION}")
    if version != _VERSION:
        raise ValueError(f"there is no format version {version}")
    reader, records = stored.Reader(), []
    for index, entry in enumerate(_take(document, "steps", list, ())):
        place = ("steps", index)
        step = _step(reader, _take(entry, "step", dict, place), (*place, "step"))
        records.append(reader.load(StepRecord, entry, place, step=step))
    run = reader.load(Run, document, (), steps=tuple(records), unknown=())
    if not all(0 <= moment < _YEAR_9999 for moment in (run.started, run.updated)):
        raise ValueError("started or updated is not a time")
    if not all(run.owed):
        raise ValueError("owed has an empty command")
    return replace(run, unknown=tuple(reader.unknown))


def _step(reader: stored.Reader, entry: dict[str, Any], place: stored.Place) -> Step:
    fields, inner = _take(entry, "action", dict, place), (*place, "action")
    name = _take(fields, "do", str, inner)
    if name not in actions.STORED:
        raise stored.NewerError(f"it has the action {name[:40]!r}")
    step = reader.load(Step, entry, place, action=reader.load(actions.STORED[name], fields, inner))
    try:
        _ = step.disruption
    except KeyError:
        raise stored.NewerError(f"it has the repair {step.repair[:40]!r}") from None
    return step


def _take(entry: Any, key: str, kind: type, place: stored.Place) -> Any:
    """Remove a value from an object of the document, and return it."""
    if not isinstance(entry, dict) or type(entry.get(key)) is not kind:
        raise ValueError(f"{stored.spelled((*place, key))} is missing, or of the wrong type")
    return entry.pop(key)
