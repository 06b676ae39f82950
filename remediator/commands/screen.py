"""What the person at the terminal reads: the plan before, the progress during, and the verdict after."""

import contextlib
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

from exporter.checks.verdict import Verdict, counted
from remediator.execute.journal import BUNDLE, NO_BUNDLE, Run, StepRecord
from remediator.plan.actions import (
    Await,
    Choose,
    Command,
    Download,
    Fetch,
    Install,
    Manage,
    Pause,
    Remove,
    Restore,
    RestoreMig,
    Unload,
)
from remediator.plan.model import Plan, Step

_COSTS = {
    "none": "Running workloads are not disturbed.",
    "runtime_restart": "The container runtime restarts. Running containers stay up.",
    "drain": "GPU workloads must be stopped first.",
    "reboot": "The node has to reboot.",
}
_COLOURS = {"FAIL": "1;31", "FAILED": "1;31", "REFUSED": "1;31", "UNKNOWN": "1;35", "NOTE": "1;33", "OK": "1;32"}
_INDENT = " " * 9
_QUIET_SECONDS, _REPEAT_SECONDS = 10, 60
_SELF_EXPLANATORY = (Await, Choose, Fetch, Manage, Pause, Restore, RestoreMig, Unload)


def show(lines: Iterable[str]) -> None:
    """Print the lines. A terminal that has gone away must not stop a repair halfway."""
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(OSError):
        for line in lines:
            print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def labelled(label: str, text: str) -> Iterator[str]:
    first, *rest = map(plain, text.splitlines() or [""])
    padding = " " * max(len(_INDENT) - len(label), 1)
    if label in _COLOURS and _is_terminal(colour=True):
        label = f"\x1b[{_COLOURS[label]}m{label}\x1b[0m"
    yield f"{label}{padding}{first}"
    yield from (f"{_INDENT}{line}" for line in rest)


def plain(text: str) -> str:
    """Escape control characters, so that a package manager or a process's name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.expandtabs())


def verdicts(failed: Sequence[Verdict], unknown: Sequence[Verdict]) -> Iterator[str]:
    for verdict in failed:
        yield from labelled("WARN" if verdict.warning else "FAIL", f"{verdict.name}: {verdict.summary}")
        yield from (f"{_INDENT}- {line}" for line in verdict.evidence)
    reasons: dict[str, list[str]] = {}
    for verdict in unknown:
        reasons.setdefault(verdict.summary, []).append(verdict.name)
    for reason, names in reasons.items():
        subject = ", ".join(names) if len(names) < 4 else counted(len(names), "check")
        yield from labelled("UNKNOWN", f"{subject}: {reason}")


def plan(made: Plan) -> Iterator[str]:
    yield from verdicts(made.findings, made.unknown)
    if made.findings or made.unknown:
        yield ""
    if made.refused:
        yield from labelled("REFUSED", f"{made.refused}\nNothing was changed.")
        return
    if made.steps:
        yield from steps(made.steps)
        yield ""
    for note in made.notes:
        yield from labelled("NOTE", note)
    if made.steps:
        yield f"{counted(len(made.steps), 'step')}. {_COSTS[made.disruption]}"
    elif made.unknown:
        yield "Nothing to do for now: what is unknown is never repaired."
    else:
        yield "Nothing to do."


def steps(listed: Sequence[Step], first: int = 1) -> Iterator[str]:
    for number, step in enumerate(listed, first):
        yield f"{number:>3}. {plain(step.summary)}"
        how = plain(_how(step))
        if how and _is_terminal(colour=True):
            yield f"     \x1b[2m{how}\x1b[0m"
        elif how:
            yield f"       {how}"


def outcome(run: Run) -> Iterator[str]:
    if run.state == "rebooting":
        yield from labelled("REBOOT", "The node is rebooting. The repair goes on by itself once it is back.")
        yield f"{_INDENT}`nvidia-gpu-remediator history` will show the result."
    elif run.state == "awaiting_reboot":
        yield from labelled(
            "WAITING", "The rest needs a reboot. Reboot when it suits, and the repair goes on by itself."
        )
        yield f"{_INDENT}`nvidia-gpu-remediator apply --reboot` reboots now; `apply --cancel` gives the repair up."
    elif run.state == "succeeded" and run.is_unproved:
        yield from labelled("UNKNOWN", run.message)
    elif not run.is_open:
        yield from labelled({"succeeded": "OK", "failed": "FAILED"}.get(run.state, "STOPPED"), run.message)
    if BUNDLE in run.values:
        yield from labelled("NOTE", f"The evidence from before the repair is in {run.values[BUNDLE]}.")
    elif NO_BUNDLE in run.values:
        yield from labelled("NOTE", f"No bundle of the evidence was saved: {run.values[NO_BUNDLE]}.")


class Progress:
    """Prints a line for each step. News from a long one is rewritten on a terminal, and added sparingly to a log."""

    def __init__(self) -> None:
        self._current = -1
        self._closed = True
        self._since = self._spoke = time.monotonic()
        self._said = ""
        self._verifying = False

    def __call__(self, run: Run, news: str) -> None:
        now = time.monotonic()
        if news:
            self._news(plain(news), now)
            return
        self.clear()
        if not self._closed and run.steps[self._current].state in ("done", "skipped"):
            self._close(run.steps[self._current], now - self._since)
        for index, record in enumerate(run.steps):
            if record.state == "running" and index != self._current:
                self._current, self._closed = index, False
                self._since = self._spoke = now
                counter = f"[{index + 1}/{len(run.steps)}]"
                show([f"{counter:<9}{plain(record.summary)}"])
        if run.state == "verifying" and not self._verifying:
            self._verifying, self._since = True, now
            show([f"{_INDENT}Running the checks again"])

    def clear(self) -> None:
        if _is_terminal():
            with contextlib.suppress(OSError):
                print("\r\x1b[K", end="", flush=True)

    def _close(self, record: StepRecord, seconds: float) -> None:
        parts = []
        if record.state == "skipped":
            parts.append(f"skipped: {record.detail}")
        elif record.detail:
            parts.append(record.detail)
        if seconds >= 2:
            parts.append(f"{seconds:.0f} s")
        if parts:
            show([_INDENT + plain(", ".join(parts))])
        self._closed = True

    def _news(self, news: str, now: float) -> None:
        line = f"{_INDENT}{now - self._since:.0f} s: {news}"
        if _is_terminal():
            with contextlib.suppress(OSError, UnicodeError):
                print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", flush=True)
        elif now - self._spoke >= (_REPEAT_SECONDS if news == self._said else _QUIET_SECONDS):
            self._spoke, self._said = now, news
            show([line])


def _how(step: Step) -> str:
    """Return the step's command or file. An install shows only its packages, and --json has the rest."""
    action = step.action
    if isinstance(action, Install):
        return ", ".join(" ".join(package).strip() for package in action.packages)
    if isinstance(action, Download):
        return f"{action.url} -> {action.path}"
    if isinstance(action, Command):
        return "" if isinstance(action, _SELF_EXPLANATORY) else f"$ {shlex.join(action.argv)}"
    if action.path in step.summary:
        return ""
    verb = "removes" if isinstance(action, Remove) else "writes"
    return f"{verb} {action.path}"


def _is_terminal(*, colour: bool = False) -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not (colour and os.environ.get("NO_COLOR"))
