"""Saves a bundle on the node before a reset, a reboot or a quarantine, which destroy what the vendor will ask for.

The repair matters more than its evidence. So the bundle is made in a thread that is abandoned at a deadline, no failure
leaves this module, and the disk is never filled so far that the journal could not be written.
"""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from exporter.host.facts import Expected, Facts, Unknown
from exporter.host.gather import Settings
from exporter.host.root import MIB, Root
from remediator.errors import RepairError
from remediator.execute import files
from remediator.execute.job import Job
from remediator.execute.journal import BUNDLE, NO_BUNDLE, Run
from remediator.execute.machine import Machine
from remediator.plan import actions

DIRECTORY = f"{actions.STATE}/bundles"
SECONDS = 120.0

_log = logging.getLogger(__name__)
_NAME = re.compile(r"\d{8}T\d{6}Z-[\w-]+\.tar\.gz")
_SPARE_ROOM = 64 * MIB


def before_step(job: Job, index: int) -> None:
    """Save a bundle if this step calls for one, and note in the run where it is, or why there is none."""
    event = _event(job.run, index)
    if not event or not job.machine.room_for_bundles:
        return
    job.say("saving the evidence")
    settings = job.settings or Settings(job.machine.path)
    noted = save(job.machine, settings, job.look, f"repair-{int(job.run.id)}-{event}", resets=event == "reset")
    job.run = replace(job.run, values={**job.run.values, **noted})  # it is written with the step's record


def _event(run: Run, index: int) -> str:
    kinds = [type(record.step.action) for record in run.steps]
    if actions.Reset in kinds and BUNDLE not in run.values:
        # Stopping the last client can already make the driver forget its counters.
        reset = kinds.index(actions.Reset)
        if index == max((place for place in range(reset) if kinds[place] is actions.Pause), default=reset):
            return "reset"
    return {actions.Reboot: "reboot", actions.Quarantine: "quarantine"}.get(kinds[index], "")


def save(
    machine: Machine, settings: Settings, look: Callable[[], Facts], title: str, *, resets: bool = False
) -> dict[str, str]:
    """Return the bundle's path under BUNDLE, or the reason why there is none under NO_BUNDLE. It never raises."""
    if not machine.room_for_bundles:
        return {}
    made: list[bytes | Exception] = []

    def make() -> None:
        try:
            from remediator.execute import bundles

            facts = look()
            # One more program that is stuck in the driver would hold the GPU, and so prevent the reset.
            ask_gpus = not (resets and isinstance(facts.gpu_states, Unknown))
            made.append(bundles.make(machine, settings, facts, flags=_flags(settings.expected), ask_gpus=ask_gpus)[0])
        except Exception as error:
            made.append(error)

    try:
        thread = threading.Thread(target=make, name="bundle", daemon=True)
        thread.start()
        thread.join(SECONDS)
        result = made[0] if made else RepairError(f"it was not ready in {SECONDS:g} s")
        if isinstance(result, Exception):
            raise result
        return {BUNDLE: _store(machine.root, result, title, machine.room_for_bundles)}
    except Exception as error:
        # The message of an unforeseen error could quote a secret.
        reason = str(error) if isinstance(error, RepairError | OSError) else f"it failed with {type(error).__name__}"
        _log.warning("no bundle was saved: %s", reason)
        return {NO_BUNDLE: reason.removesuffix(".")}


def _store(root: Root, data: bytes, title: str, room: int) -> str:
    if len(data) > room:
        raise RepairError(f"it is larger than the {room // MIB} MiB that all bundles may take")
    files.make_directory(root.locate(DIRECTORY), 0o700)
    disk = os.statvfs(root.locate(DIRECTORY))
    if disk.f_bavail * disk.f_frsize < len(data) + _SPARE_ROOM:
        raise RepairError(f"the disk of {DIRECTORY} is nearly full")
    name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{title}.tar.gz"
    files.write(root, f"{DIRECTORY}/{name}", data, mode=0o600)
    with contextlib.suppress(RepairError):
        _prune(root, name, room - len(data))
    return f"{DIRECTORY}/{name}"


def _prune(root: Root, newest: str, room: int) -> None:
    """Remove the oldest bundles until the others fit, and any draft that a killed process has left."""
    for name in reversed(root.names(DIRECTORY)):
        path = f"{DIRECTORY}/{name}"
        if _NAME.fullmatch(name) and name != newest:
            room -= root.size(path) or 0
            if room < 0:
                files.remove(root, path)
        elif name.endswith(".tar.gz.new~"):
            files.remove(root, path)


def _flags(expected: Expected) -> list[str]:
    """Return the flags that `doctor` adds to its advice, so that `apply` would judge the node in the same way."""
    values = {"driver": expected.driver, "toolkit": expected.toolkit, "runtime-class": expected.runtime_class}
    values["gpus"] = "" if expected.gpus is None else str(expected.gpus)
    flags = [f"--expect.{name}={value}" for name, value in values.items() if value]
    return flags + [f"--host.disable-check={name}" for name in expected.disabled_checks]
