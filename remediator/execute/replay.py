"""The engine for a node that is known only from a bundle."""

from dataclasses import replace
from pathlib import Path

from exporter.bundle import codec, contents
from exporter.host import gather
from exporter.host.facts import Facts
from remediator.errors import RefusedError
from remediator.execute.engine import Engine
from remediator.plan.case import RepairOptions, Survey
from remediator.plan.nvidia import pause

_NOWHERE = Path("/dev/null/bundle")  # nothing can lie there, so nothing of this machine is taken for the node's


class Replay(Engine):
    """Plans for the node in a bundle. It reads nothing of this machine, and refuses to change anything."""

    def __init__(self, bundle: contents.Bundle, options: RepairOptions | None = None) -> None:
        super().__init__(gather.Settings(_NOWHERE, bundle.facts.expected), options)
        self._bundle = bundle

    def look(self) -> Facts:
        return self._bundle.facts

    def _survey(self, facts: Facts) -> Survey:
        if not self._bundle.survey:
            raise RefusedError("No repair can be planned from this bundle. Its manifest.json says what it lacks.")
        try:
            saved = codec.load(Survey, self._bundle.survey)
        except codec.MismatchError as place:
            raise RefusedError(f"The bundle holds {place} in a form that this release cannot read.") from None
        stopped = pause.stoppable(self._options)
        return replace(saved, holders=tuple(holder for holder in saved.holders if holder.unit not in stopped))
