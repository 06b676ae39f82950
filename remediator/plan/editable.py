"""Keeps a plan to the files that it may edit, and to the content that it saw in them."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from exporter.checks.catalogue import BY_NAME, CHECKS
from exporter.host.facts import Facts, known
from exporter.host.paths import Files
from remediator.errors import RefusedError
from remediator.plan.actions import STATE, Download, Remove, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.provision import labels, units

_INSTALL_ONLY = Files("node labels and first-boot units", (labels.PATH, units.FIRST_BOOT_PATH, units.drop_in("*")))
ALL = (*dict.fromkeys(files for check in CHECKS for files in check.edits), _INSTALL_ONLY)
"""Every file that any plan may edit. The survey reads those that exist."""


def checked(case: Case, steps: Iterable[Step]) -> list[Step]:
    """Return the steps with the digest of each file that they change, so that a later edit is never overwritten.

    Raises RefusedError if a step touches a file that the rows of the wanted checks do not list.
    """
    allowed = ALL if case.installing else [files for name in case.wanted for files in BY_NAME[name].edits]
    planned: dict[str, str | None] = {}  # what earlier steps leave in a file
    result = []
    for step in steps:
        action = step.action
        if isinstance(action, Write | Remove | Download) and not _is_among(action.path, allowed, case.facts):
            raise RefusedError(f"The plan would change {action.path}, which this repair may not. Please report this.")
        if isinstance(action, Write | Remove):
            if not action.was:
                content = planned.get(action.path, case.survey.files.get(action.path))
                step = replace(step, action=replace(action, was=digest(known(content))))
            planned[action.path] = action.text if isinstance(action, Write) else None
        result.append(step)
    return result


def _is_among(path: str, allowed: Iterable[Files], facts: Facts) -> bool:
    if path.startswith(f"{STATE}/"):
        return True
    for files in allowed:
        if path in files.on_node(facts) or any(fnmatchcase(path, pattern) for pattern in files.patterns):
            return True
    return False
