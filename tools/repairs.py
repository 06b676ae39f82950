"""Generates the tables of repairs in docs/repair.md, and of the faults that fence a node in docs/fence.md."""

from exporter.checks.catalogue import CHECKS, REPAIR_KINDS
from exporter.checks.verdict import Check
from exporter.host import paths
from tools import PROJECT, Files, blocks

_PAGE = PROJECT / "docs/repair.md"
_FENCE_PAGE = PROJECT / "docs/fence.md"
_IMPACTS = {"urgent": "Running jobs are broken too", "deferrable": "New work breaks, and running jobs carry on"}


def fence_page() -> Files:
    rows = [
        (f"`{impact}`", meaning, _listed(tuple(check.name for check in CHECKS if check.impact == impact)))
        for impact, meaning in _IMPACTS.items()
    ]
    return {_FENCE_PAGE: blocks.rewritten(_FENCE_PAGE, impacts=blocks.table(("Impact", "Meaning", "Checks"), rows))}


def repair_page() -> Files:
    kinds = blocks.table(
        ("Repair", "Disruption", "Does"),
        [(f"`{kind.name}`", f"`{kind.disruption}`", kind.summary) for kind in REPAIR_KINDS.values()],
    )
    rows = blocks.table(("Check", "Repairs", "At most", "Depends on", "May edit"), map(_row, CHECKS))
    edited = dict.fromkeys(files for check in CHECKS for files in check.edits)
    editable = blocks.table(
        ("Files", "Paths"),
        [(files.title, _paths(files)) for files in edited],
    )
    return {_PAGE: blocks.rewritten(_PAGE, kinds=kinds, checks=rows, files=editable)}


def _row(check: Check) -> tuple[str, ...]:
    name = f"[`{check.name}`](runbook.md#{check.name})"
    if not check.repairs:
        return name, "none: it is a person's job", "", "", ""
    repairs = _listed(tuple(kind.name for kind in check.repairs))
    if check.repairer == "command_line":
        repairs += "; from the command line only"
    edits = "; ".join(files.title for files in check.edits)
    return name, repairs, f"`{check.disruption}`", _listed(check.depends_on), edits


def _paths(files: paths.Files) -> str:
    parts = [_listed(files.patterns)] if files.patterns else []
    if files.on_node is not paths.nothing:
        parts.append("those in use on the node")
    return "; ".join(parts)


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)
