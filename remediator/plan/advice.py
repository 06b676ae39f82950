"""Turns a plan into advice for a person, so that `doctor` never suggests what the planner would not do."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import Report
from exporter.frozen import frozen
from remediator.plan import actions
from remediator.plan.model import Plan, Step

_MOST_LINES = 10
_LONGEST_TEXT = 60
# A person does not need the steps that only guard an unattended run.
_GUARDS = (actions.Arm, actions.Await, actions.AwaitDriverPod, actions.Fetch, actions.Probe)
# These act on what they find at the time, so their summary says more than their command.
_IN_WORDS = (actions.Pause, actions.Restore)
# These fill in a version, or add a repository that the later commands need.
_NO_COMMAND_FOR = (actions.Choose, actions.Download)
_PUT_IN_FORCE = (actions.Reboot, actions.Restart, actions.Activate)
_KEEP_MIG = "# Not advised: it destroys the MIG instances, which `apply` brings back where it can."
_WAIT_FOR_JOBS = "# Wait until the GPU work has ended, and run `doctor` again. No reboot is needed then."
_UNATTENDED_OPTIONS = ("--yes", "--assumeyes", "--non-interactive", "--no-block", "--setopt=exit_on_lock=True")


@frozen
class Advice:
    fix: str  # the `apply` command, or else why there is none
    by_hand: tuple[str, ...] = ()  # the same repair as shell commands; a step that is no command is a comment
    notes: tuple[str, ...] = ()


def for_failures(
    report: Report,
    plan: Callable[[Sequence[str]], Plan],
    flags: Sequence[str] = (),
    reboots_only_for_jobs: Callable[[Sequence[str]], bool] = lambda checks: False,
) -> dict[str, Advice]:
    """Return the advice for each failed check that has a repair. `flags` are those that `apply` must be given too."""
    found = {}
    for verdict in report.failures:
        if not BY_NAME[verdict.name].repairs:
            continue
        names = _with_prerequisites(report, verdict.name)
        made = plan(names)
        advice = _advice(made, [*names, *flags])
        if made.disruption == "reboot" and reboots_only_for_jobs(names):
            advice = replace(advice, by_hand=(_WAIT_FOR_JOBS,))
        found[verdict.name] = advice
    return found


def _with_prerequisites(report: Report, name: str) -> list[str]:
    names = []
    for other in BY_NAME[name].depends_on:
        if report[other].status == "fail":
            names += _with_prerequisites(report, other)
    return list(dict.fromkeys([*names, name]))


def _advice(plan: Plan, arguments: Sequence[str]) -> Advice:
    if plan.refused or not plan.steps:
        return Advice(plan.refused or " ".join(plan.notes))
    by_hand = tuple(_by_hand([step for step in plan.steps if _is_for_a_person(step)]))
    needs_the_remediator = any(isinstance(step.action, _NO_COMMAND_FOR) for step in plan.steps)
    if any(isinstance(step.action, actions.RestoreMig) for step in plan.steps):
        by_hand = (_KEEP_MIG,)
    elif needs_the_remediator or len(by_hand) > _MOST_LINES:  # half a procedure would be worse than none
        by_hand = (f"# `{shlex.join(['nvidia-gpu-remediator', 'plan', *arguments])}` lists the steps.",)
    return Advice(shlex.join(["nvidia-gpu-remediator", "apply", *arguments]), by_hand, plan.notes)


def _is_for_a_person(step: Step) -> bool:
    action = step.action
    tries_a_repository = isinstance(action, actions.Manage) and action.reverts
    follows_a_reboot = step.repair == "reboot" and (step.only_if or isinstance(action, actions.Load))
    may_do_harm = isinstance(action, actions.Install) and action.optional  # only a trial run can tell
    return not (isinstance(action, _GUARDS) or tries_a_repository or follows_a_reboot or may_do_harm)


def _by_hand(steps: Sequence[Step]) -> Iterator[str]:
    """Yield lines that are safe to paste as one block.

    A shell skips the comments, and goes on after a command that fails. So a line is a comment too if it would do harm
    without what comes before it: a restart after an edit by hand, a reboot after anything, and `ack` after a reset.
    """
    awaits_an_edit = has_rebooted = False
    for index, step in enumerate(steps):
        action, command = step.action, _command(step.action)
        if isinstance(action, actions.Mark):
            yield "# If the reset has worked, run `nvidia-gpu-remediator ack`."
        elif not command:
            yield _in_words(step)
        elif has_rebooted:
            yield f"# After the reboot, run `{command}`."
        elif awaits_an_edit and isinstance(action, _PUT_IN_FORCE):
            yield f"# Then run `{command}`."
        elif index > 0 and isinstance(action, actions.Reboot):
            yield f"# If that has worked, run `{command}`."
        else:
            yield command
        if isinstance(action, actions.Write) and not command and not step.only_if:
            awaits_an_edit = True
        if isinstance(action, actions.Reboot):
            has_rebooted = True


def _command(action: actions.Action) -> str:
    """Return the action as a shell command, or "" if it has to be put in words."""
    if isinstance(action, actions.Remove):
        return shlex.join(["rm", action.path])
    if isinstance(action, actions.Write) and _is_short_and_new(action):
        return f"printf '%s\\n' {shlex.join(action.text.splitlines())} > {shlex.quote(action.path)}"
    if isinstance(action, actions.Command) and not isinstance(action, _IN_WORDS):
        return shlex.join(_as_typed(action.argv))
    return ""


def _is_short_and_new(action: actions.Write) -> bool:
    """Return whether a file's text may be shown. One that exists could hold a password."""
    return action.was == actions.digest(None) and len(action.text) <= _LONGEST_TEXT


def _in_words(step: Step) -> str:
    if isinstance(step.action, actions.Write) and step.action.path not in step.summary:
        return f"# {step.summary}. The file is {step.action.path}."
    return f"# {step.summary}."


def _as_typed(argv: Sequence[str]) -> Iterator[str]:
    """Leave out the options that only keep a command from asking or waiting."""
    words = iter(argv)
    for word in words:
        if word == "-o" and argv[0] == "apt-get":
            next(words)
        elif word not in _UNATTENDED_OPTIONS:
            yield word
