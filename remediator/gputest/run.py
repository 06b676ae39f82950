"""Running the test: which GPUs take part, and in what order their children get to work."""

import itertools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from exporter.checks.verdict import counted
from exporter.host import kernel
from exporter.host.root import UnreadableError
from remediator.gputest import children, judge, witnesses
from remediator.gputest.children import Child
from remediator.gputest.judge import Evidence
from remediator.gputest.outcome import Outcome
from remediator.gputest.report import Report
from remediator.gputest.stages import QUICK_SECONDS, STAGES, TIMEOUT_SECONDS
from remediator.gputest.witnesses import Gpu

Watch = Callable[[str, float], None]  # hears what is being done, and the seconds so far. It may raise to stop the test

_MOST_HANGS = 2  # of peer copies, since each costs a whole time-out


class NoSuchGpuError(ValueError):
    """A GPU was asked for that the node does not have."""


@dataclass(frozen=True)
class Host:
    smi: tuple[str, ...]  # the command that runs nvidia-smi, and exits with 127 if there is none
    log: kernel.Source
    driver_root: str = ""  # where the driver's libraries and devices are, if not under this process's own root


def run(
    host: Host,
    seconds: float = QUICK_SECONDS,
    *,
    timeout: float = TIMEOUT_SECONDS,
    only: Sequence[str] = (),
    watch: Watch = lambda doing, seconds: None,
) -> Report:
    """Test the GPUs that `only` names by index, UUID or PCI address, or else all of them."""
    session = _Session(host, seconds, timeout, watch)
    try:
        report = judge.report(session.gather(only))
    except (UnreadableError, OSError) as error:
        report = Report(problem=str(error))
    finally:
        session.close()
    return replace(report, seconds=time.monotonic() - session.started)


class _Session:
    def __init__(self, host: Host, seconds: float, timeout: float, watch: Watch) -> None:
        self._host, self._seconds, self._timeout, self._watch = host, seconds, timeout, watch
        self._children: list[Child] = []
        self._doing = "looking for GPUs"
        self.started = time.monotonic()

    def gather(self, only: Sequence[str]) -> Evidence:
        self._tick()
        log = kernel.read_once(self._host.log)
        listed = witnesses.gpus(self._host.smi)
        evidence = Evidence(_chosen(listed or self._ask_cuda(), only))
        if listed is None:
            evidence.notes.append("nvidia-smi is not installed, so ECC errors and processes were not looked for.")
        any_lost = any(gpu.lost for gpu in listed or ())
        for gpu in evidence.gpus:
            obstacle = _obstacle(gpu, any_lost)
            evidence.stages[gpu.address] = {"start": obstacle} if obstacle else {}
        ready = [gpu for gpu in evidence.gpus if not evidence.stages[gpu.address]]
        if not ready:
            return evidence
        self._test_pairs(self._test_each(ready, evidence), evidence)

        self._doing = "reading the error counters"
        self._tick()
        try:
            evidence.after = {gpu.address: gpu for gpu in witnesses.gpus(self._host.smi) or ()} if listed else None
        except UnreadableError as error:
            evidence.silence = str(error)
        later = kernel.read_once(self._host.log)
        if log.readable and later.readable:
            evidence.xids = witnesses.new_xids(log, later)
        else:
            evidence.notes.append(f"Xids were not looked for: {log.problem or later.problem}.")
        return evidence

    def close(self) -> None:
        children.close(self._children)
        self._children.clear()

    def _test_each(self, gpus: list[Gpu], evidence: Evidence) -> list[Gpu]:
        """Run the stages that need one GPU, and return the GPUs that got through them."""
        working = {gpu.address: self._start([gpu]) for gpu in gpus}
        for name, stage in STAGES.items():
            if name == "peer" or not working:
                break
            self._announce(name, counted(len(working), "GPU"))
            turns = _turns(name, list(working))
            for turn in turns:
                for address in turn:
                    working[address].order(name, [address], self._seconds * stage.share / len(turns))
                for address, outcome in children.answers({key: working[key] for key in turn}, self._tick).items():
                    evidence.stages[address][name] = outcome
                    if outcome.failed or (name == "start" and outcome.kind == "skipped"):
                        working.pop(address).end()
        self.close()
        return [gpu for gpu in gpus if gpu.address in working]

    def _test_pairs(self, gpus: list[Gpu], evidence: Evidence) -> None:
        """Copy from each GPU to each other one.

        One further child does it, because a copy needs both contexts in one process. The others have ended by now, as
        the exclusive compute mode requires. An error can spoil a context, so the next pair then gets a new child.
        """
        pairs = list(itertools.permutations((gpu.address for gpu in gpus), 2))
        if not pairs:
            return
        self._announce("peer", counted(len(pairs), "path"))
        seconds = self._seconds * STAGES["peer"].share / len(pairs)
        child, hangs = None, 0
        while pairs:
            pair = pairs.pop(0)
            child = child or self._start(gpus)
            child.order("peer", pair, seconds)
            evidence.paths[pair] = children.answers({"": child}, self._tick)[""]
            if not evidence.paths[pair].failed:
                continue
            self.close()
            if child.hung:
                hangs += 1
                if hangs == _MOST_HANGS or child.is_alive:  # a child that cannot be killed still holds the GPUs
                    break
                pairs.sort(key=lambda other: len(set(other).intersection(pair)))  # the likeliest to pass come first
            child = None
        evidence.untried = pairs
        self.close()

    def _ask_cuda(self) -> list[Gpu]:
        child = self._start([])
        child.order("list", [], 0)
        outcome = children.answers({"": child}, self._tick)[""]
        self.close()
        if outcome.failed:
            raise UnreadableError(f"the GPUs could not be listed: {outcome.detail}")
        names = sorted(json.loads(outcome.detail).items())
        return [Gpu(address, index, name, mig=" MIG " in name) for index, (address, name) in enumerate(names)]

    def _start(self, gpus: Sequence[Gpu]) -> Child:
        self._children.append(Child([gpu.uuid for gpu in gpus], self._host.driver_root, self._timeout))
        return self._children[-1]

    def _announce(self, stage: str, extent: str) -> None:
        self._doing = f"[{list(STAGES).index(stage) + 1}/{len(STAGES)}] {STAGES[stage].title}, {extent}"

    def _tick(self) -> None:
        self._watch(self._doing, time.monotonic() - self.started)


def _turns(stage: str, addresses: list[str]) -> list[list[str]]:
    """Return the groups of GPUs that do a stage together. All at once load the cooling and the power supplies too."""
    if stage == "start":  # the first use of CUDA may load nvidia-uvm and create its device, which is no time to race
        return [addresses[:1], addresses[1:]]
    if stage == "host":  # GPUs share PCIe switches
        return [[address] for address in addresses]
    return [addresses]


def _obstacle(gpu: Gpu, any_lost: bool) -> Outcome | None:
    if gpu.lost:
        return Outcome("hardware", "the driver has lost this GPU")
    if any_lost:
        return Outcome("skipped", "another GPU is lost, so it cannot be told whether this one is busy")
    if gpu.mig:
        return Outcome("skipped", "it is in MIG mode")
    if gpu.processes:
        more = f" and {len(gpu.processes) - 1} more" if gpu.processes[1:] else ""
        return Outcome("skipped", f"it is busy with {gpu.processes[0]}{more}")
    return None


def _chosen(gpus: list[Gpu], only: Sequence[str]) -> list[Gpu]:
    def names(gpu: Gpu) -> set[str]:
        as_lspci, as_smi = gpu.address.removeprefix("0000:"), gpu.address.rjust(16, "0")
        return {str(gpu.index), gpu.uuid.lower(), gpu.address, as_lspci, as_smi}

    wanted = {name.lower() for name in only}
    if strangers := wanted.difference(*map(names, gpus)):
        if any(gpu.lost for gpu in gpus):
            raise UnreadableError(f"a GPU is lost, and nvidia-smi no longer lists {min(strangers)}")
        known = ", ".join(gpu.address for gpu in gpus) or "none"
        raise NoSuchGpuError(f"there is no GPU {min(strangers)!r}; this node has {known}")
    return sorted((gpu for gpu in gpus if not only or wanted & names(gpu)), key=lambda gpu: gpu.address)
