"""`history`: the journal of this host's repairs."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from remediator.commands import options, screen
from remediator.errors import RepairError
from remediator.execute.journal import Run


def main(argv: Sequence[str]) -> int:
    parser = options.parser("history", "List this host's repairs, or show one.", "0 shown, 1 not found, 2 wrong usage.")
    parser.add_argument("repair", nargs="?", type=int, metavar="NUMBER", help="show this repair, step by step")
    parser.add_argument("--json", action="store_true", help="print the repairs and their steps as JSON")
    args = parser.parse_args(argv)
    runs = [run for run in options.engine(args).runs() if args.repair in (None, int(run.id))]
    if args.repair is not None and not runs:
        raise RepairError(f"The journal has no repair {args.repair}.")
    if args.json:
        screen.show([json.dumps({"version": 1, "repairs": [_document(run) for run in runs]}, indent=2)])
    elif args.repair is not None:
        screen.show(_details(runs[0]))
    else:
        screen.show(_table(runs) if runs else ["This host has had no repair."])
    return 0


def _table(runs: Sequence[Run]) -> Iterator[str]:
    rows = [("#", "STARTED", "RESULT", "STEPS", "REPAIRS", "FOR")]
    for run in runs:
        steps = f"{sum(record.state in ('done', 'skipped') for record in run.steps)}/{len(run.steps)}"
        result = "not verified" if run.state == "succeeded" and run.is_unproved else run.state
        rows.append((str(int(run.id)), _time(run.started), result, steps, ", ".join(run.repairs), _subject(run)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _details(run: Run) -> Iterator[str]:
    yield f"Repair {int(run.id)}, for {_subject(run)}"
    yield f"Started {_time(run.started)}, last moved {_time(run.updated)}"
    yield ""
    for record in run.steps:
        yield from screen.labelled(record.state, "\n".join(filter(None, (record.summary, record.detail))))
    yield ""
    yield from screen.outcome(run)


def _subject(run: Run) -> str:
    return screen.plain(", ".join(run.checks) or "install")


def _document(run: Run) -> dict[str, Any]:
    return {
        "number": int(run.id),
        "label": run.label,
        "state": run.state,
        "message": run.message,
        "started": _time(run.started),
        "updated": _time(run.updated),
        "checks": run.checks,
        "repairs": run.repairs,
        "disruption": run.disruption,
        **({"gpu_test": run.gpu_test} if run.gpu_test else {}),
        "steps": [{**record.step.as_json(), "state": record.state, "detail": record.detail} for record in run.steps],
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
