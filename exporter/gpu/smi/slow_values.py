"""Runs nvidia-smi's slow reports once a minute, beside the collections, so that no scrape waits for them.

One thread at a time runs the reports. It shares two things with the collecting thread: `_latest`, which it replaces
whole, and `_refusals`, which only it writes. A round starts only after a collection in which every GPU answered, so a
sick driver gets no further calls, and a round's values are dropped once they are older than three intervals.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from exporter.gpu.fields import Selection
from exporter.gpu.health import INFOROM_VALID
from exporter.gpu.readings import Gpu
from exporter.gpu.smi import reports
from exporter.process import Outcome

INTERVAL = 60
_OLDEST = 3 * INTERVAL
_MOST_REFUSALS = 3  # in a row. A wrapper that allows only queries refuses for ever, and sudo reports each refusal
_CORRUPT_INFOROM = 14  # an exit code that comes with a whole report
_REPORTS = (  # each with its name for --query-field-names-exclude
    ("nvlink", reports.LINK_STATUS, reports.with_link_status),
    ("nvlink", reports.LINK_ERRORS, reports.with_link_errors),
    ("report", reports.FULL, reports.with_report),
)


class SlowValues:
    def __init__(
        self, run: Callable[..., Outcome], selection: Selection, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._run, self._clock = run, clock
        self._reports = [(arguments, add) for name, arguments, add in _REPORTS if selection.wants(name)]
        self._wants_inforom = selection.wants(INFOROM_VALID)
        self._refusals: Counter[tuple[str, ...]] = Counter()
        self._latest: tuple[float, Mapping[str, Gpu]] = (0, {})  # when the round began, and its values by uuid
        self._due = clock()
        self._thread: threading.Thread | None = None

    def refresh(self, gpus: Sequence[Gpu]) -> threading.Thread | None:
        """Start a round for these GPUs if one is due, and return its thread."""
        now = self._clock()
        if now < self._due or not self._reports or (self._thread and self._thread.is_alive()):
            return None
        self._due = now + INTERVAL
        blank = [Gpu(gpu.uuid, gpu.pci_bus_id, info=gpu.info) for gpu in gpus]
        self._thread = threading.Thread(target=self._round, args=(blank, now), name="smi-reports", daemon=True)
        self._thread.start()
        return self._thread

    def added_to(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        began, latest = self._latest
        if self._clock() - began > _OLDEST:
            return list(gpus)
        found = []
        for gpu in gpus:
            if (slow := latest.get(gpu.uuid)) and not gpu.problem:
                fields = {**slow.fields, **gpu.fields} if self._wants_inforom else gpu.fields
                gpu = replace(gpu, fields=fields, series=slow.series)
            found.append(gpu)
        return found

    def _round(self, gpus: list[Gpu], began: float) -> None:
        for arguments, add in self._reports:
            has_links = any(gpu.series for gpu in gpus)
            if self._refusals[arguments] >= _MOST_REFUSALS or (arguments == reports.LINK_ERRORS and not has_links):
                continue
            outcome = self._run(*arguments)
            if outcome.error:
                break
            if outcome.code in (0, _CORRUPT_INFOROM) or outcome.stdout.startswith("GPU "):
                self._refusals[arguments] = 0
            else:
                self._refusals[arguments] += 1
            gpus = add(gpus, f"{outcome.stdout}\n{outcome.stderr}")
        self._latest = (began, {gpu.uuid: gpu for gpu in gpus})
