"""The steps that every vendor shares: building a module that DKMS alone knows, and the probe."""

import re

from exporter.host.facts import known
from exporter.process import Outcome
from remediator.errors import StepError
from remediator.execute import survey
from remediator.execute.job import Job, SkippedError, failure
from remediator.plan.actions import Autoinstall, Probe


def autoinstall(job: Job, action: Autoinstall) -> str:
    if survey.is_built(job.root, action.kernel, action.module):
        raise SkippedError("it has one")
    job.command(action.argv, job.timeouts.packages)
    if not survey.is_built(job.root, action.kernel, action.module):
        raise StepError(f"DKMS reported success, but built no {action.module} for kernel {action.kernel}.")
    return ""


def probe(job: Job, action: Probe) -> str:
    def unbound() -> str:
        pci = known(job.look().pci)
        idle = [gpu.address for gpu in pci.compute if gpu.address in action.gpus and pci.bindings and not gpu.driver]
        return f"no driver has taken {', '.join(idle)}" if idle else ""

    if problem := job.wait(unbound, job.timeouts.gpus):  # a board of eight takes its time
        raise StepError(f"After {job.timeouts.gpus:.0f} s, {problem}. `dmesg` may say why.")
    if problem := objection(action, job.machine.ask(action.argv, job.timeouts.gpus)):
        raise StepError(problem)
    return ""


def objection(action: Probe, outcome: Outcome) -> str:
    """Return why the probe's answer proves nothing, or "". These tools can succeed with no GPU at all."""
    if outcome.code:
        return f"No GPU is listed: {failure(action.argv, outcome)}"
    listed = len(re.findall(action.proof, outcome.stdout, re.M))
    if listed < len(action.gpus):
        return f"Only {listed} of {len(action.gpus)} GPUs are listed: {failure(action.argv, outcome)}"
    return ""
