"""`history`: the journal of this host's repairs, and the faults of each of its GPUs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from exporter.checks.verdict import counted
from exporter.host import gpu_history
from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.root import Root, UnreadableError
from remediator.commands import options, screen
from remediator.errors import RepairError
from remediator.execute.journal import BUNDLE, Run


def main(argv: Sequence[str]) -> int:
    parser = options.parser("history", "List this host's repairs, or show one.", "0 shown, 1 not found, 2 wrong usage.")
    parser.add_argument("repair", nargs="?", type=int, metavar="NUMBER", help="show this repair, step by step")
    parser.add_argument("--json", action="store_true", help="print the repairs and their steps as JSON")
    parser.add_argument("--gpus", action="store_true", help="list each GPU's faults and repairs instead, by serial")
    args = parser.parse_args(argv)
    engine = options.engine(args)
    if args.gpus:
        if args.repair is not None:
            parser.error("--gpus takes no repair's number")
        gpus = _by_gpu(engine.machine.root)
        document = {"version": 1, "gpus": list(map(_gpu_document, gpus))}
        screen.show([json.dumps(document, indent=2)] if args.json else _gpu_lines(gpus))
        return 0
    runs = [run for run in engine.runs() if args.repair in (None, int(run.id))]
    if args.repair is not None and not runs:
        raise RepairError(f"The journal has no repair {args.repair}.")
    if args.json:
        screen.show([json.dumps({"version": 1, "repairs": [_document(run) for run in runs]}, indent=2)])
    elif args.repair is not None:
        screen.show(_details(runs[0]))
    else:
        screen.show(_table(runs) if runs else ["This host has had no repair."])
    return 0


def _by_gpu(root: Root) -> list[list[GpuEvent]]:
    """Return each GPU's events. Those of a GPU that could not be identified go together by their address."""
    try:
        events = gpu_history.read(root)
    except UnreadableError as error:
        raise RepairError(f"{error}.") from None
    gpus: list[list[GpuEvent]] = []
    for event in events:
        same = (gpu for gpu in gpus if any(map(event.is_about, gpu)) or _identity([event]) == _identity(gpu))
        if gpu := next(same, None):
            gpu.append(event)
        else:
            gpus.append([event])
    return gpus


def _identity(events: Sequence[GpuEvent]) -> dict[str, str]:
    return {
        "serial": max(event.serial for event in events),
        "uuid": max(event.uuid for event in events),
        "pci": events[-1].address,
    }


def _gpu_lines(gpus: Sequence[Sequence[GpuEvent]]) -> Iterator[str]:
    if not gpus:
        yield "No GPU of this host has had a fault recorded."
    for index, events in enumerate(gpus):
        gpu = _identity(events)
        if index:
            yield ""
        yield screen.plain(f"Serial {gpu['serial'] or 'unknown'}, UUID {gpu['uuid'] or 'unknown'}, at {gpu['pci']}")
        for event in events:
            what = f" for {', '.join(event.faults)}" if event.faults else ""
            number = event.run.lstrip("0")
            how = f" ({', '.join(['repair ' + number, *event.repairs])})" if number else ""
            yield screen.plain(f"{'*' if event.counts else ' '} {_time(event.time)}  {event.result}{what}{how}")
            yield from (screen.plain(f"    - {line}") for line in event.evidence)
    if marked := sum(event.counts for events in gpus for event in events):
        yield from ("", f"* {counted(marked, 'repair')} that can count towards a repeat offence.")


def _gpu_document(events: Sequence[GpuEvent]) -> dict[str, Any]:
    shown = ("faults", "evidence", "repairs", "result")
    return {
        **_identity(events),
        "events": [
            {"time": _time(event.time), "repair": int(event.run) if event.run.isdecimal() else None}
            | {key: value for key, value in asdict(event).items() if key in shown}
            | {"counts": event.counts}
            for event in events
        ],
    }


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
        **({"bundle": run.values[BUNDLE]} if BUNDLE in run.values else {}),
        "steps": [{**record.step.as_json(), "state": record.state, "detail": record.detail} for record in run.steps],
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
