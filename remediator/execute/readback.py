"""Asking the host whether a rollback had its effect. No message about one rests on a command's exit status.

The rollback is stored as commands, and each kind of command has its witness: the file's content, systemd, /sys/module
or nvidia-smi.
"""

import re
import shlex
from collections.abc import Sequence

from exporter.frozen import frozen
from exporter.host.root import UnreadableError
from remediator.execute import files, survey
from remediator.execute.job import Job
from remediator.execute.journal import BACKUPS
from remediator.plan.actions import Argv, digest

_PERSISTENCE = ("--query-gpu=pci.bus_id,persistence_mode", "--format=csv,noheader")


@frozen
class Finding:
    """This is how one thing stands after a rollback."""

    state: str  # a clause, such as "containerd.service is active"
    remedy: str = ""  # what a person must do; "" if the thing is restored

    def __str__(self) -> str:
        return f"{self.state}. {self.remedy}" if self.remedy else self.state


def read(job: Job, commands: Sequence[Argv]) -> list[Finding]:
    """Return how each thing stands that the commands should have restored."""
    copies = {argv[2] for argv in commands if argv[0] == "mv"}
    restarts = [argv for argv in commands if argv[:2] == ("systemctl", "restart")]
    then = "".join(f", then `{shlex.join(argv)}`" for argv in restarts)
    findings = []
    for argv in commands:
        try:
            match argv:
                case ("mv", "-f", _, path):
                    findings.append(_restored_file(job, path, then))
                case ("rm", "-f", path) if path not in copies:
                    findings.append(_removed_file(job, path, then))
                case ("systemctl", "start" | "restart", unit):
                    findings.append(_unit(job, unit))
                case ("modprobe", module):
                    findings.append(_module(job, module))
                case (*_, "nvidia-smi", "-pm", "1", "-i", gpus):
                    findings.append(_persistence(job, gpus))
        except UnreadableError as error:
            findings.append(Finding(f"the result of `{shlex.join(argv)}` is unknown: {error}", "Check it by hand."))
    return findings


def problems(findings: Sequence[Finding]) -> list[str]:
    """Return what is wrong now, each with its remedy."""
    return [str(finding) for finding in findings if finding.remedy]


def note_original(job: Job, path: str) -> None:
    """Record a file's content before its first change, to compare it with after a rollback."""
    key = _original_key(job.root.resolve(path))
    if key not in job.run.values:
        job.remember({key: digest(files.read(job.root, path))})


def persistent_gpus(job: Job) -> list[str] | None:
    """Return the GPUs that are in persistence mode, or None if nvidia-smi tells of none."""
    answer = job.machine.ask((*job.nvidia_smi, *_PERSISTENCE), 20).stdout
    rows = re.findall(r"^([0-9A-Fa-f:.]+), (Enabled|Disabled)$", answer, re.M)
    if not rows:
        return None
    return [gpu for gpu, mode in rows if mode == "Enabled"]


def _original_key(path: str) -> str:
    return f"original:{path}"


def _restored_file(job: Job, path: str, then: str) -> Finding:
    backup = _backup_of(job, path)
    original = job.run.values.get(_original_key(path))
    if original is None:  # release 0.1.0 kept no digest, but it made a backup before any change
        original = digest(files.read(job.root, backup or path))
    if digest(files.read(job.root, path)) == original:
        return Finding(f"{path} is as it was")
    remedy = f"Run `{shlex.join(['cp', backup, path])}`{then}." if backup else "There is no backup of it."
    return Finding(f"{path} is not as it was before the repair", remedy)


def _backup_of(job: Job, resolved: str) -> str:
    """Return the file's backup, which is stored under the name that the plan used, and that may be a link's."""
    named = (getattr(record.step.action, "path", "") for record in job.run.steps)
    paths = [path for path in named if path and job.root.resolve(path) == resolved]
    return job.root.first(*(f"{BACKUPS}/{job.run.id}{path}" for path in paths))


def _removed_file(job: Job, path: str, then: str) -> Finding:
    if job.root.exists(path):
        return Finding(f"{path}, which the repair created, is still there", f"Run `{shlex.join(['rm', path])}`{then}.")
    return Finding(f"{path} is gone")


def _unit(job: Job, unit: str) -> Finding:
    state = survey.unit_state(job.machine, unit).get("ActiveState", "in an unknown state")
    if state in ("active", "reloading"):
        return Finding(f"{unit} is active")
    return Finding(f"{unit} is {state}", f"Run `systemctl start {unit}`; `journalctl -u {unit}` may say why it fails.")


def _module(job: Job, name: str) -> Finding:
    if job.root.exists(f"/sys/module/{name}"):
        return Finding(f"module {name} is loaded")
    return Finding(f"module {name} is not loaded", f"Run `modprobe {name}`; `dmesg` may say why it fails.")


def _persistence(job: Job, gpus: str) -> Finding:
    enabled, smi = persistent_gpus(job), shlex.join(job.nvidia_smi)
    if enabled is None:
        remedy = f"Once it answers, run `{smi} -pm 1 -i {gpus}`."
        return Finding("persistence mode is unknown, since nvidia-smi does not answer", remedy)
    if off := ",".join(gpu for gpu in gpus.split(",") if gpu not in enabled):
        return Finding(f"persistence mode is not on for {off}", f"Run `{smi} -pm 1 -i {off}`.")
    return Finding("persistence mode is on")
