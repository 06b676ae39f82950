"""What the driver says before and after the test: nvidia-smi's GPUs, processes and ECC counts, and the Xids."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from exporter import process
from exporter.gpu.readings import uuid_label
from exporter.gpu.smi import output
from exporter.host import kernel
from exporter.host.kernel.ledger import Tally
from exporter.host.root import UnreadableError
from remediator.gputest.cuda import pci_address

_TIMEOUT = 60  # without persistence mode, nvidia-smi first has to initialise every GPU
_NOT_FOUND = 127
_REQUIRED = ("uuid", "pci.bus_id", "index", "name")
# A volatile count is lost when the last client of a GPU without persistence mode exits, so both are read.
_UNCORRECTED = ("ecc.errors.uncorrected.volatile.total", "ecc.errors.uncorrected.aggregate.total")
_CORRECTED = ("ecc.errors.corrected.volatile.total", "ecc.errors.corrected.aggregate.total")
_OPTIONAL = ("serial", "mig.mode.current", "enforced.power.limit", *_UNCORRECTED, *_CORRECTED)

Counts = tuple[int | None, ...]


@dataclass(frozen=True)
class Gpu:
    address: str
    index: int | None = None
    name: str = ""
    uuid: str = ""
    serial: str = ""
    power_limit: str = ""
    lost: bool = False
    mig: bool = False
    processes: tuple[str, ...] = ()
    uncorrected: Counts = ()
    corrected: Counts = ()


def gpus(smi: Sequence[str]) -> list[Gpu] | None:
    """Return the GPUs, or None if nvidia-smi is not installed. Raise UnreadableError if it fails."""
    fields = [*_REQUIRED, *_OPTIONAL]
    while True:
        answer = _ask(smi, f"--query-gpu={','.join(fields)}")
        if answer.code == _NOT_FOUND:
            return None
        rejected = output.rejected_field(answer.stdout + answer.stderr)
        if rejected not in _OPTIONAL or rejected not in fields:
            break
        fields.remove(rejected)
    table = output.table(f"{answer.stdout}\n{answer.stderr}")
    found = [Gpu(pci_address(bus_id), lost=True) for bus_id in table.lost]
    found += [_gpu(row) for row in table.rows]
    if not found or table.ragged:
        raise _failure(answer)
    if any(gpu.lost for gpu in found):  # nvidia-smi may no longer list processes, and nothing more will be tested
        return found
    answer = _ask(smi, "--query-compute-apps=gpu_uuid,pid,process_name,used_gpu_memory")
    running = output.processes(answer.stdout)
    if running is None:
        raise _failure(answer)
    return [
        replace(gpu, processes=tuple(f"{each.name} (pid {each.pid})" for each in running.get(uuid_label(gpu.uuid), ())))
        for gpu in found
    ]


def increase(before: Counts, after: Counts) -> int:
    pairs = zip(before, after, strict=False)
    return max([0, *(new - old for old, new in pairs if old is not None and new is not None)])


def new_xids(before: kernel.LogState, after: kernel.LogState) -> tuple[Tally, ...]:
    """Compare counts as well as positions, since the oldest lines may have left the kernel's buffer."""
    known = {(old.pci, old.code, old.action): old for old in before.seen("xid")}

    def is_new(tally: Tally) -> bool:
        old = known.get((tally.pci, tally.code, tally.action))
        return old is None or tally.count > old.count or tally.position > old.position

    return tuple(filter(is_new, after.seen("xid")))


def _ask(smi: Sequence[str], query: str) -> process.Outcome:
    answer = process.run([*smi, query, "--format=csv"], _TIMEOUT)
    if answer.timed_out:
        raise UnreadableError(f"nvidia-smi did not answer in {_TIMEOUT} s")
    if answer.error:
        raise UnreadableError(answer.error)
    return answer


def _failure(answer: process.Outcome) -> UnreadableError:
    said = output.lines(answer.stdout + answer.stderr) or ["nothing"]
    return UnreadableError(f"nvidia-smi exited with {answer.code}, and said: {said[0][:200]}")


def _gpu(row: dict[str, str]) -> Gpu:
    cells = {header.partition(" ")[0]: cell for header, cell in row.items() if not cell.startswith(("[", "N/A"))}

    def number(name: str) -> int | None:
        return int(cells[name]) if cells.get(name, "").isdecimal() else None

    address = f"GPU {row.get('index', '')}"  # a lost GPU's row may have nothing else
    with contextlib.suppress(ValueError):
        address = pci_address(cells.get("pci.bus_id", ""))
    return Gpu(
        address,
        index=number("index"),
        name=cells.get("name", ""),
        uuid=cells.get("uuid", ""),
        serial=cells.get("serial", ""),
        power_limit=cells.get("enforced.power.limit", ""),
        lost="[GPU is lost]" in row.values(),
        mig=cells.get("mig.mode.current") == "Enabled",
        uncorrected=tuple(map(number, _UNCORRECTED)),
        corrected=tuple(map(number, _CORRECTED)),
    )
