"""A collection with nvidia-smi: one query for all GPUs, and one per GPU when that fails or hangs."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from exporter.gpu.health import INFOROM_VALID
from exporter.gpu.readings import HUNG, LOST, NO_CODE, UNKNOWN_ERROR, Gpu, Options, Reading, unnamed, uuid_label
from exporter.gpu.single_flight import SingleFlight
from exporter.gpu.smi import output, reports, rows
from exporter.gpu.smi.process_lists import ByGpu, ProcessLists
from exporter.gpu.smi.slow_values import SlowValues
from exporter.gpu.smi.tool import Tool
from exporter.process import Outcome

# Exit codes that no single GPU can cause: no driver, no library, no such function, a version mismatch.
_NODE_WIDE = {9, 12, 13, 18, 126, 127}
_NO_SUCH_GPU = {2, 6}
_BATCH = 8
_MAX_GPUS = 128
_DISCOVERY_ATTEMPTS = 3
_NO_ANSWER = Outcome(NO_CODE, error="nvidia-smi does not answer", timed_out=True)
_ALL = ("gpu", None)


@dataclass
class _Answer:
    """What one run of `--query-gpu` said."""

    outcome: Outcome
    gpus: list[Gpu] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return self.outcome.code == 0 and bool(self.gpus) and all(gpu.info for gpu in self.gpus)

    @property
    def node_wide(self) -> bool:
        outcome = self.outcome
        never_ran = bool(outcome.error) and not outcome.timed_out
        return never_ran or outcome.code in _NODE_WIDE or "Failed to initialize NVML" in outcome.stdout

    @property
    def failure(self) -> str:
        if self.outcome.error or (self.outcome.code == 0 and self.gpus):
            return self.outcome.error
        said = output.table(f"{self.outcome.stdout}\n{self.outcome.stderr}").stray
        summary = f"exited {self.outcome.code}" if self.outcome.code else "printed no GPU"
        return f"nvidia-smi {summary}" + (f": {' '.join(said[:2])[:300]}" if said else "")


class SmiBackend:
    def __init__(self, command: Sequence[str], options: Options) -> None:
        self._tool = Tool(command, options)
        self._options = options
        self._calls: SingleFlight[tuple[str, int | None], Outcome] = SingleFlight()
        self._slow = SlowValues(self._tool.run, options.selection)
        self._process_lists = ProcessLists()
        self._rediscover = True
        self._successes_in_a_row = 0
        self._driver = ""
        self._count = 0
        self._usual_duration = 0.0
        self._one_is_stuck = False

    def start(self) -> None:
        pass

    def close(self) -> None:
        self._tool.close()

    def read(self, deadline: float) -> Reading:
        reading = self._read(deadline)
        driver = next((gpu.info["driver_version"] for gpu in reading.gpus if gpu.info), self._driver)
        changed, self._driver = self._driver not in ("", driver), driver
        if changed and not self._rediscover:
            self._rediscover = True
            reading = self._read(deadline)
        self._successes_in_a_row = self._successes_in_a_row + 1 if reading.success else 0
        # A wrapper that allows only queries refuses for ever, and sudo reports each refusal.
        self._rediscover = self._successes_in_a_row < (1 if self._tool.discovered else _DISCOVERY_ATTEMPTS)
        gpus = self._slow.added_to(reading.gpus)
        if reading.success and self._tool.discovered:
            self._slow.refresh(gpus)
        return replace(reading, gpus=gpus)

    def _read(self, deadline: float) -> Reading:
        started = time.monotonic()
        budget = deadline - started
        if self._rediscover:
            share = 0.25 if self._tool.discovered else 0.5
            self._calls.gather({("help", None): self._tool.discover}, started + budget * share)

        together = _Answer(_NO_ANSWER) if self._one_is_stuck else self._ask_all(deadline)
        if together.whole or together.node_wide:
            return self._reading(together, [None], deadline)

        was_stuck = self._one_is_stuck
        apart = self._ask_each(together, deadline)
        answered = [index for index, answer in apart.items() if answer.whole]
        if apart and len(answered) == len(apart):
            if was_stuck:  # or it was only slow, and then the query for all needs about as long as this took
                self._usual_duration = time.monotonic() - started
                self._calls.forgive(_ALL)
        elif (late := self._calls.claim(_ALL, started, deadline)) and (together := self._parse(late)).whole:
            self._usual_duration = time.monotonic() - started
            self._one_is_stuck = False
            return self._reading(together, [None], deadline)
        return self._reading(_merge(together, apart), answered or [None], deadline)

    def _ask_all(self, deadline: float) -> _Answer:
        """Leave half of the time for asking one by one, unless nvidia-smi is known to need longer here."""
        started = time.monotonic()
        seconds = max((deadline - started) / 2, 1.5 * self._usual_duration)
        outcomes = self._calls.gather({_ALL: partial(self._tool.query_gpu, None)}, deadline, leave_at=started + seconds)
        answer = self._parse(outcomes.get(_ALL, _NO_ANSWER))
        if answer.whole:
            self._usual_duration = time.monotonic() - started
            self._count = len(answer.gpus)
        return answer

    def _ask_each(self, together: _Answer, deadline: float) -> dict[int, _Answer]:
        """Ask by index. Where the number of GPUs is not known, go on for as long as new ones turn up."""
        answers: dict[int, _Answer] = {}
        first_seen_at: dict[tuple[str, str], int] = {}
        count = max(self._count, _count(together))
        while batch := range(len(answers), min(count or _past(first_seen_at.values()) + _BATCH, _MAX_GPUS)):
            outcomes = self._calls.gather({("gpu", i): partial(self._tool.query_gpu, i) for i in batch}, deadline)
            for index in batch:
                answers[index] = self._parse(outcomes.get(("gpu", index), _NO_ANSWER), index)
                count = max(count, _count(answers[index]))
                for gpu in answers[index].gpus:
                    first_seen_at.setdefault((gpu.uuid, gpu.pci_bus_id), index)
            if answers[batch[-1]].outcome.code in _NO_SUCH_GPU or time.monotonic() >= deadline:
                break
        self._count = count
        end = count or _likely_count(answers, _past(first_seen_at.values()))
        answers = {index: answer for index, answer in answers.items() if index < end}
        self._one_is_stuck = bool(first_seen_at) and any(answer.outcome.timed_out for answer in answers.values())
        return answers

    def _parse(self, outcome: Outcome, first_index: int = 0) -> _Answer:
        table = output.table(outcome.stdout)
        answer = _Answer(outcome)
        for index, row in enumerate(table.rows, first_index):
            gpu, complaints = rows.gpu(row, self._tool.cuda_version)
            answer.gpus.append(gpu if gpu.uuid or gpu.pci_bus_id else unnamed(index, gpu.problem))
            answer.complaints += [f"GPU {gpu.pci_bus_id}: {complaint}" for complaint in complaints]
        if self._options.selection.wants(INFOROM_VALID):
            answer.gpus = reports.with_warnings(answer.gpus, f"{outcome.stderr}\n" + "\n".join(table.stray))
        read = {gpu.uuid for gpu in answer.gpus}
        answer.gpus += [Gpu(uuid, "", "has a row that cannot be read") for uuid in table.ragged if uuid not in read]
        lost = table.lost | output.table(outcome.stderr).lost
        answer.gpus += [Gpu("", address, f"{LOST}: {said[:200]}") for address, said in lost.items()]
        for line in table.stray[:5] if table.rows else ():
            rows.warn_once("ignored a line from nvidia-smi", line[:200])
        return answer

    def _reading(self, answer: _Answer, indexes: Sequence[int | None], deadline: float) -> Reading:
        gpus = answer.gpus
        if any(gpu.info for gpu in gpus):
            gpus = self._with_side_queries(gpus, indexes, deadline)
        code = answer.outcome.code if answer.outcome.code or gpus else NO_CODE
        error = answer.failure or "; ".join(answer.complaints[:3])
        return Reading("exec", gpus, code, error, answer.outcome.timed_out)

    def _with_side_queries(self, gpus: list[Gpu], indexes: Sequence[int | None], deadline: float) -> list[Gpu]:
        queries: dict[str, Callable[[int | None], Outcome]] = {}
        if self._options.compute_apps:
            queries["processes"] = self._tool.query_processes
        if self._tool.remapped_rows_apart:
            queries["remapped"] = self._tool.query_remapped_rows
        jobs = {(subject, index): partial(query, index) for subject, query in queries.items() for index in indexes}
        for (subject, index), outcome in self._calls.gather(jobs, deadline).items():
            if outcome.code:
                continue
            if subject == "processes":
                ask_without_names = partial(self._ask_for_pids, index, deadline)
                gpus = _add_processes(gpus, index, self._process_lists.read(index, outcome.stdout, ask_without_names))
            else:
                gpus = _add_remapped_rows(gpus, outcome.stdout)
        return gpus

    def _ask_for_pids(self, index: int | None, deadline: float) -> Outcome:
        job = ("pids", index)
        query = partial(self._tool.query_processes_without_names, index)
        return self._calls.gather({job: query}, deadline).get(job, _NO_ANSWER)


def _add_processes(gpus: list[Gpu], index: int | None, found: ByGpu | None) -> list[Gpu]:
    if found is None:
        return gpus
    return [
        replace(gpu, processes=found.get(gpu.uuid, ()))
        if gpu.info and (index is None or gpu.info["index"] == str(index))
        else gpu
        for gpu in gpus
    ]


def _add_remapped_rows(gpus: list[Gpu], text: str) -> list[Gpu]:
    found = {uuid_label(row.pop("gpu_uuid")): rows.values(row)[0] for row in output.table(text, "gpu_uuid").rows}
    return [replace(gpu, fields={**gpu.fields, **found.get(gpu.uuid, {})}) if gpu.info else gpu for gpu in gpus]


def _count(answer: _Answer) -> int:
    """How many GPUs nvidia-smi says that there are; 0 if it does not say."""
    return min(max((int(gpu.fields.get("count", 0)) for gpu in answer.gpus), default=0), _MAX_GPUS)


def _likely_count(answers: dict[int, _Answer], seen: int) -> int:
    """The last GPU may be the one that hangs, so the list does not end with the last that was seen."""
    refused = [index for index, answer in answers.items() if index >= seen and answer.outcome.code in _NO_SUCH_GPU]
    return min(refused, default=seen + (seen in answers and answers[seen].outcome.timed_out))


def _past(indexes: Iterable[int]) -> int:
    return max(indexes, default=-1) + 1


def _merge(together: _Answer, apart: dict[int, _Answer]) -> _Answer:
    """Each GPU's best answer. The exit code stays that of the query for all."""
    answers = [*apart.values(), together]
    gpus = [gpu for answer in answers for gpu in answer.gpus if gpu.info]
    served = {name for gpu in gpus for name in (gpu.uuid, gpu.pci_bus_id) if name}
    gpus += [gpu for answer in answers for gpu in answer.gpus if served.isdisjoint((gpu.uuid, gpu.pci_bus_id))]
    if gpus:
        gpus += [unnamed(i, HUNG) for i, answer in apart.items() if answer.outcome.timed_out]
    if any(answer.whole for answer in apart.values()):  # so `-i` works, and its failure is that GPU's
        mute = [i for i, answer in apart.items() if not answer.gpus and answer.outcome.code > 0]
        gpus += [unnamed(i, UNKNOWN_ERROR) for i in mute if apart[i].outcome.code not in _NO_SUCH_GPU]
    complaints = list(dict.fromkeys(complaint for answer in answers for complaint in answer.complaints))
    recovered = together.outcome.timed_out and bool(apart) and all(answer.whole for answer in apart.values())
    return _Answer(Outcome(0) if recovered else together.outcome, gpus, complaints)
