"""The record of every repair, one file each, written before and after every step. It is also the lock's home."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from exporter.checks.verdict import Disruption
from exporter.host.root import MIB, UnreadableError
from remediator.errors import BusyError, RepairError
from remediator.execute import files
from remediator.execute.machine import RUN, Machine
from remediator.plan import actions
from remediator.plan.actions import STATE, Argv
from remediator.plan.model import Plan, Step

RUNS, BACKUPS = f"{STATE}/runs", f"{STATE}/backups"
KEPT_RUNS, KEPT_BACKUPS = 100, 20
_VERSION = 1

State = Literal["running", "awaiting_reboot", "rebooting", "verifying", "succeeded", "failed", "cancelled"]
StepState = Literal["pending", "running", "done", "skipped", "failed"]


@dataclass(frozen=True)
class StepRecord:
    step: Step
    state: StepState = "pending"
    detail: str = ""

    @property
    def summary(self) -> str:
        return self.step.summary


@dataclass(frozen=True)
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
    owed: tuple[Argv, ...] = ()  # the commands that undo what is stopped, unloaded or unconfirmed right now
    values: Mapping[str, str] = field(default_factory=dict)  # what one step leaves for a later one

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
    def has_rebooted(self) -> bool:
        return any(isinstance(record.step.action, actions.Reboot) and record.state == "done" for record in self.steps)


class Journal:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def runs(self) -> tuple[Run, ...]:
        """Oldest first."""
        root = self._machine.root
        try:
            names = [name for name in root.names(RUNS) if name.endswith(".json")]
            texts = {name: root.text(f"{RUNS}/{name}", 8 * MIB) for name in names if root.exists(f"{RUNS}/{name}")}
        except UnreadableError as error:
            raise RepairError(f"{error}. Only root can read the journal.") from None
        return tuple(_parse(f"{RUNS}/{name}", text) for name, text in texts.items())

    def open_run(self) -> Run | None:
        return next((run for run in self.runs() if run.is_open), None)

    def save(self, run: Run) -> None:
        """For root's eyes only: a step holds the whole text of a file, with any password in it."""
        document = {"version": _VERSION, **asdict(run)}
        for stored, record in zip(document["steps"], run.steps, strict=True):
            action = record.step.action
            stored["step"]["action"] = {**actions.stored_fields(action), "do": actions.stored_name(action)}
        files.write(self._machine.root, f"{RUNS}/{run.id}.json", json.dumps(document, indent=1), mode=0o600)

    def back_up(self, run: Run, path: str) -> None:
        """Once for each run, so that doing a step again does not replace the original."""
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
        """The kernel releases it when its holder dies. It is in /run, so that a full disk cannot keep it from us."""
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


def _parse(path: str, text: str) -> Run:
    try:
        document = json.loads(text)
        if document.pop("version") != _VERSION:
            raise RepairError(f"{path} is not of format version {_VERSION}. Upgrade the remediator.")
        steps = tuple(StepRecord(**{**record, "step": _step(record["step"])}) for record in document.pop("steps"))
        return Run(steps=steps, **_frozen(document))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise RepairError(f"{path} is damaged. Move it out of that directory, then try again.") from None


def _step(stored: dict[str, Any]) -> Step:
    kind = actions.STORED[stored["action"].pop("do")]
    return Step(**{**stored, "action": kind(**_frozen(stored["action"]))})


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
