"""Turns a plan into advice for a person, so that `doctor` never suggests what the planner would not do."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import Report
from remediator.plan import actions
from remediator.plan.model import Plan, Step

_MOST_LINES = 10
# A person does not need the steps that only guard an unattended run.
_GUARDS = (actions.Arm, actions.Await, actions.Fetch, actions.Probe)
# These act on what they find at the time, so their summary says more than their command.
_IN_WORDS = (actions.Pause, actions.Restore)
_UNATTENDED_OPTIONS = ("--yes", "--assumeyes", "--non-interactive", "--no-block", "--setopt=exit_on_lock=True")


@dataclass(frozen=True)
class Advice:
    fix: str  # the `apply` command, or else why there is none
    by_hand: tuple[str, ...] = ()  # the same repair as shell commands; a step that is no command is a comment
    notes: tuple[str, ...] = ()


def for_failures(report: Report, plan: Callable[[Sequence[str]], Plan], flags: Sequence[str] = ()) -> dict[str, Advice]:
    """Return the advice for each failed check that has a repair. `flags` are those that `apply` must be given too."""
    found = {}
    for verdict in report.failures:
        if BY_NAME[verdict.name].repairs:
            names = _with_prerequisites(report, verdict.name)
            found[verdict.name] = _advice(plan(names), [*names, *flags])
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
    by_hand = tuple(_by_hand(plan.steps))
    has_blanks = any(isinstance(step.action, actions.Choose) for step in plan.steps)
    if has_blanks or len(by_hand) > _MOST_LINES:  # half a procedure would be worse than none
        by_hand = (f"# `{shlex.join(['nvidia-gpu-remediator', 'plan', *arguments])}` lists the steps.",)
    return Advice(shlex.join(["nvidia-gpu-remediator", "apply", *arguments]), by_hand, plan.notes)


def _by_hand(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        action = step.action
        tries_a_repository = isinstance(action, actions.Manage) and action.reverts
        follows_a_reboot = step.repair == "reboot" and (step.only_if or isinstance(action, actions.Load))
        if isinstance(action, _GUARDS) or tries_a_repository or follows_a_reboot:
            continue
        if isinstance(action, actions.Mark):
            yield "nvidia-gpu-remediator ack"
        elif isinstance(action, actions.Remove):
            yield shlex.join(["rm", action.path])
        elif isinstance(action, actions.Write) and action.path not in step.summary:
            yield f"# {step.summary}, in {action.path}."
        elif isinstance(action, actions.Command) and not isinstance(action, _IN_WORDS):
            yield shlex.join(_as_typed(action.argv))
        else:
            yield f"# {step.summary}."


def _as_typed(argv: Sequence[str]) -> Iterator[str]:
    """Leave out the options that only keep a command from asking or waiting."""
    words = iter(argv)
    for word in words:
        if word == "-o" and argv[0] == "apt-get":
            next(words)
        elif word not in _UNATTENDED_OPTIONS:
            yield word
