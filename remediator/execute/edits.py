"""The steps that change a file. Each keeps a backup, and leaves alone a file that changed after the plan was made."""

from exporter.host import services
from remediator.errors import StepError
from remediator.execute import download, files, survey
from remediator.execute.job import Job, SkippedError
from remediator.execute.journal import BACKUPS
from remediator.plan.actions import ANY_CONTENT, Download, Generate, Remove, Write, digest
from remediator.plan.nvidia import cdi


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
    return _replace(job, action.path, content)


def revert(job: Job, path: str) -> None:
    """To what this run found."""
    original = job.root.read(f"{BACKUPS}/{job.run.id}{path}")
    if original is None:
        files.remove(job.root, path)
    else:
        files.write(job.root, path, original)


def generate(job: Job, action: Generate) -> str:
    """nvidia-ctk itself replaces the spec in one move."""
    owned = bool(services.unit_file(job.root, cdi.REFRESH_UNIT))
    spec = survey.owned_spec(job.root) if owned else action.spec
    job.journal.back_up(job.run, spec)
    if owned:
        job.machine.ask(["systemctl", "reset-failed", cdi.REFRESH_UNIT])
    job.command(("systemctl", "restart", cdi.REFRESH_UNIT) if owned else action.argv)
    if not job.root.exists(spec):
        raise StepError(f"{'nvidia-cdi-refresh' if owned else 'nvidia-ctk'} reported success, but {spec} is not there.")
    if job.root.resolve(spec) != job.root.resolve(action.spec):
        job.journal.back_up(job.run, action.spec)
        files.remove(job.root, action.spec)
    return f"nvidia-cdi-refresh wrote {spec}" if owned else ""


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
        raise StepError(f"{action.path} changed after the plan was made, and is left as it is. Plan again.")
