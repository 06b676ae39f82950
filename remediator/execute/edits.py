"""The steps that change a file. Each keeps a backup, and leaves alone a file that changed after the plan was made."""

import contextlib
import hashlib
import shlex
from collections.abc import Iterable, Iterator

from exporter.checks import catalogue as checks
from exporter.host import cdi_refresh, services
from exporter.host.root import MIB, Root, UnreadableError
from remediator.errors import StepError, WriteError
from remediator.execute import download, files, survey
from remediator.execute.job import Job, SkippedError
from remediator.execute.journal import BACKUPS
from remediator.plan.actions import ANY_CONTENT, Argv, Download, Generate, Remove, Write, digest
from remediator.plan.model import Step

_LARGEST = 64 * MIB


def fingerprints(root: Root, steps: Iterable[Step]) -> dict[str, str]:
    """Return the run's first `values`: how the files stand that a download or the CDI generator will replace.

    A plan holds the digest of a file that it edits. It never reads these files, so the run notes them as it begins.
    """
    return {_key(path): _fingerprint(root, path) for path in _replaced_unread(steps)}


def write(job: Job, action: Write) -> str:
    current = files.read(job.root, action.path)
    if current == action.text:
        raise SkippedError("it is already so")
    _refuse_if_changed(action, current)
    return _replace(job, action.path, action.text)


def remove(job: Job, action: Remove) -> str:
    current = files.read(job.root, action.path)
    if current is None:
        raise SkippedError("it is already gone")
    _refuse_if_changed(action, current)
    job.journal.back_up(job.run, action.path)
    files.remove(job.root, action.path)
    return _backup_note(job, action.path)


def fetch(job: Job, action: Download) -> str:
    try:
        content = download.fetch(job.root, action)
    except StepError as error:
        if action.optional and job.root.exists(action.path):
            raise SkippedError(str(error)) from None
        raise
    is_there = job.root.read(action.path, _LARGEST) == content
    if not is_there and _has_changed(job, action.path):
        if action.optional and job.root.exists(action.path):
            raise SkippedError(f"{action.path} changed after the plan was made, and is left as it is")
        raise _changed_error(action.path)
    detail = "it is already so" if is_there else _replace(job, action.path, content)
    job.remember({_key(action.path): _fingerprint(job.root, action.path)})
    return detail


def revert(job: Job, path: str) -> None:
    """Put a file back as this run found it, and read it back. Raise StepError if it is not so."""
    backup = f"{BACKUPS}/{job.run.id}{path}"
    original = job.root.read(backup, _LARGEST)
    if original is None and job.run.values.get(path) != "new":
        return  # this run has not changed it
    with contextlib.suppress(WriteError):  # what counts is the content that is read back
        if original is None:
            files.remove(job.root, path)
        else:
            files.write(job.root, path, original)
    if job.root.read(path, _LARGEST) != original:
        remedy = ["rm", path] if original is None else ["cp", backup, path]
        raise StepError(
            f"The repository in {path} does not answer, and the file could not be put back. "
            f"Run `{shlex.join(remedy)}`, or the package manager may keep failing on it."
        )


def generate(job: Job, action: Generate) -> str:
    """Have the CDI spec written. nvidia-ctk itself replaces it in one move."""
    if _has_changed(job, action.spec) and _spec_is_good(job):
        raise SkippedError(f"{action.spec} changed after the plan was made, is up to date, and is left as it is")
    refresh = None if action.direct else cdi_refresh.read(job.root)
    if refresh and not refresh.idle_because:
        spec, writer = refresh.output, "nvidia-cdi-refresh"
        argv: Argv = ("systemctl", "restart", cdi_refresh.UNIT)
        job.machine.ask(["systemctl", "reset-failed", cdi_refresh.UNIT])
    else:
        spec, writer, argv = action.spec, "nvidia-ctk", action.argv
    job.journal.back_up(job.run, spec)
    job.command(argv)
    _revive_watcher(job)
    if not job.root.exists(spec):
        raise StepError(f"{writer} reported success, but {spec} is not there.")
    if job.root.resolve(spec) != job.root.resolve(action.spec):
        job.journal.back_up(job.run, action.spec)
        files.remove(job.root, action.spec)
    job.remember({_key(action.spec): _fingerprint(job.root, action.spec)})  # a later step may generate it again
    return f"{writer} wrote {spec}"


def _revive_watcher(job: Job) -> None:
    """Start nvidia-cdi-refresh.path again if it has failed, as it does when its service fails too often."""
    if not services.unit_file(job.root, cdi_refresh.WATCHER):
        return
    if survey.unit_state(job.machine, cdi_refresh.WATCHER).get("ActiveState") == "failed":
        job.machine.ask(["systemctl", "reset-failed", cdi_refresh.WATCHER])
        job.machine.ask(["systemctl", "start", cdi_refresh.WATCHER])


def _spec_is_good(job: Job) -> bool:
    verdict = job.report()[checks.CDI_STALE]
    return verdict.status == "pass" and not verdict.warning


def _replaced_unread(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step.action, Download):
            yield step.action.path
        elif isinstance(step.action, Generate):
            yield step.action.spec


def _key(path: str) -> str:
    return f"found:{path}"


def _fingerprint(root: Root, path: str) -> str:
    try:
        data = root.read(path, _LARGEST)
    except UnreadableError:
        return "unreadable"
    return "absent" if data is None else hashlib.sha256(data).hexdigest()


def _has_changed(job: Job, path: str) -> bool:
    """Return whether someone else has changed the file. A run of release 0.1.0 has nothing to compare with."""
    found = job.run.values.get(_key(path))
    return found is not None and found != _fingerprint(job.root, path)


def _replace(job: Job, path: str, content: str | bytes) -> str:
    if job.run.values.get(path) != "new":
        if job.root.exists(path):
            job.journal.back_up(job.run, path)
        else:  # or doing this step again would take our own file for the original
            job.remember({path: "new"})
    files.write(job.root, path, content)
    return _backup_note(job, path)


def _backup_note(job: Job, path: str) -> str:
    copy = f"{BACKUPS}/{job.run.id}{path}"
    return f"backup: {copy}" if job.root.exists(copy) else ""


def _refuse_if_changed(action: Write | Remove, current: str | None) -> None:
    if action.was not in ("", ANY_CONTENT) and digest(current) != action.was:
        raise _changed_error(action.path)


def _changed_error(path: str) -> StepError:
    return StepError(f"{path} changed after the plan was made, and is left as it is. Plan again.")
