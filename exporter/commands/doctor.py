"""`doctor`: every check once, on one screen: what is wrong, the evidence, and the command that fixes it."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from exporter.checks.catalogue import BY_NAME, SUBJECTS
from exporter.checks.report import Report, evaluate, plain
from exporter.checks.verdict import Verdict, counted
from exporter.commands import bundle_flag, flags, host_flags
from exporter.host import vendors
from exporter.host.facts import PciDevice, maybe
from exporter.host.gather import Settings, look

if TYPE_CHECKING:
    from exporter.bundle.contents import Bundle
    from remediator.commands.advice import Advice

_COLOURS = {"FAIL": "1;31", "WARN": "1;33", "UNKNOWN": "1;35"}
_INDENT = " " * 9
_SUBJECT_OF = {check.name: subject for subject, checks in SUBJECTS.items() for check in checks}


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        prog="nvidia-gpu-exporter doctor",
        description="Check this node's GPU stack once, and say how to fix it. Nothing is changed.",
        epilog="Exit status: 0 no check failed, 1 a check failed, 2 wrong usage.",
    )
    parser.add_argument("--json", action="store_true", help="print every verdict as JSON")
    parser.add_argument("--all", action="store_true", help="also list the checks that passed or were skipped")
    bundle_flag.add_argument(parser)
    host_flags.add_arguments(parser)
    args = parser.parse_args(argv)
    settings = host_flags.settings(args, ask_driver=True)
    bundle = bundle_flag.opened(parser, args)
    report = evaluate(bundle.facts if bundle else look(settings))
    advice = _ask_the_planner(report, settings, argv, bundle)
    if args.json:
        print(json.dumps(_document(report, advice), indent=2))
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        text = "\n".join(_screen(report, advice, everything=args.all, colour=colour))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 1 if report.failures else 0


def _ask_the_planner(
    report: Report, settings: Settings, argv: Sequence[str], bundle: "Bundle | None"
) -> dict[str, "Advice"]:
    """The remediator only reads and plans here, and the serving process never loads it."""
    if not report.failures:
        return {}
    from remediator.commands import advice

    try:
        return advice.for_failures(report, settings, argv, bundle)
    except Exception as error:  # a defect in the planner must not cost the diagnosis
        print(f"The planner crashed ({type(error).__name__}); please report this.", file=sys.stderr)
        return {}


def _check_document(verdict: Verdict, advice: "Advice | None") -> dict[str, object]:
    document = {"name": verdict.name, **asdict(verdict), "severity": BY_NAME[verdict.name].severity}
    document |= {"subject": _SUBJECT_OF[verdict.name], "by_hand": [], "notes": []}
    if advice:
        # A program that shows only `fix` still gets the manual way, as a comment that a shell ignores.
        manual = "; ".join(line.removeprefix("# ").removesuffix(".") for line in advice.by_hand)
        fix = f"{advice.fix}  # by hand: {manual}" if manual else advice.fix
        document |= {
            "fix": plain(fix, limit=None),
            "by_hand": [plain(line, limit=None) for line in advice.by_hand],
            "notes": [plain(note) for note in advice.notes],
        }
    return document


def _document(report: Report, advice: Mapping[str, "Advice"]) -> dict[str, object]:
    checks = [_check_document(verdict, advice.get(verdict.name)) for verdict in report.verdicts]
    gpus = [{"pci": gpu.address, **vendors.describe(gpu)} for gpu in _gpus(report) or ()]
    return {"version": 1, "checks": checks, "components": report.components, "gpus": gpus}


def _screen(report: Report, advice: Mapping[str, "Advice"], *, everything: bool, colour: bool) -> Iterator[str]:
    def heading(label: str, text: str) -> str:
        padding = " " * (len(_INDENT) - len(label))
        if colour and label in _COLOURS:
            label = f"\x1b[{_COLOURS[label]}m{label}\x1b[0m"
        return label + padding + text

    yield from _inventory(report)
    if subjects := [(subject, tally) for subject, verdicts in report.by_subject.items() if (tally := _tally(verdicts))]:
        yield ""
        yield from (f"{subject:<16}{tally}" for subject, tally in subjects)
    for verdict in (*report.failures, *(verdict for verdict in report.verdicts if verdict.warning)):
        yield ""
        yield heading("WARN" if verdict.warning else "FAIL", f"{verdict.name}: {verdict.summary}")
        yield from (f"{_INDENT}- {line}" for line in verdict.further_evidence)
        yield from (_INDENT + plain(line, limit=None) for line in _fix(verdict, advice.get(verdict.name)))
    for reason, unknown in _by_reason(report).items():  # one unreadable file is said once
        yield ""
        yield heading("UNKNOWN", reason)
        many = len(unknown) > 6
        yield _INDENT + (counted(len(unknown), "check") if many else ", ".join(verdict.name for verdict in unknown))
    if everything:
        for subject, verdicts in report.by_subject.items():
            if quiet := [verdict for verdict in verdicts if verdict.status in ("pass", "skip") and not verdict.warning]:
                yield from ("", subject)
                yield from (heading(verdict.status, f"{verdict.name}: {verdict.summary}") for verdict in quiet)
    count = Counter(verdict.status for verdict in report.verdicts)
    yield ""
    yield f"{count['fail']} failed, {count['unknown']} unknown, {count['pass']} passed, {count['skip']} do not apply."


def _tally(verdicts: Sequence[Verdict]) -> str:
    """Return how one subject's checks came out, the worst first, or "" if none of them applies."""
    count = Counter("warning" if verdict.warning else verdict.status for verdict in verdicts)
    words = {"fail": "failed", "warning": "warned", "unknown": "unknown", "pass": "passed"}
    return ", ".join(f"{count[outcome]} {word}" for outcome, word in words.items() if count[outcome])


def _fix(verdict: Verdict, advice: "Advice | None") -> Iterator[str]:
    if advice is None:
        yield f"Fix: {verdict.fix}"
        return
    yield f"Fix: {advice.fix}"
    if advice.by_hand:
        yield "Or by hand:"
        yield from (f"  {line}" for line in advice.by_hand)
    yield from (f"Note: {note}" for note in advice.notes)


def _inventory(report: Report) -> Iterator[str]:
    gpus = _gpus(report)
    kinds = Counter(map(vendors.in_words, gpus or ()))
    found = ", ".join(f"{number} x {kind}" for kind, number in kinds.items())
    rows = {"GPUs": found or ("unknown" if gpus is None else "no compute GPU")}
    rows |= {name.replace("_", " "): version for name, version in report.components.items()}
    if owners := maybe(report.facts.owners) if report.facts else None:
        rows |= {"driver owner": owners.driver, "toolkit owner": owners.toolkit}
    return (f"{name:<16}{plain(value)}" for name, value in rows.items() if value)


def _gpus(report: Report) -> tuple[PciDevice, ...] | None:
    pci = maybe(report.facts.pci) if report.facts else None
    return pci.compute if pci else None


def _by_reason(report: Report) -> dict[str, list[Verdict]]:
    groups: dict[str, list[Verdict]] = {}
    for verdict in report.verdicts:
        if verdict.status == "unknown":
            groups.setdefault(verdict.summary, []).append(verdict)
    return groups
