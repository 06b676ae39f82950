"""What nvidia-smi prints, taken apart so that one bad line costs only itself.

Its CSV has no quoting, and its errors and warnings share standard output with the data.
"""

import re
from dataclasses import dataclass, field

from exporter.gpu.readings import Process, bus_id, uuid_label

_BUS_ID = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_NO_HANDLE = re.compile(rf"Unable to determine the device handle for GPU ?(?:\d+: )?({_BUS_ID}): *(.*)", re.I)
_PREFIXED_UUID = re.compile(r"GPU-[\w-]+", re.I | re.A)  # a bare one in a ragged row may be the fabric cluster's
_UUID = re.compile(rf"{_PREFIXED_UUID.pattern}|[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}", re.I | re.A)
_PROCESS_START = re.compile(rf"^ *({_UUID.pattern}), *([0-9]{{1,10}}) *(?=,)", re.I | re.A | re.M)
_PROCESS_END = re.compile(r", *(?:([0-9]{1,12}) MiB|\[[^][,\n]*\]|N/A)[ \r]*$", re.M)
_HELP_ENTRY = re.compile(r'"[\w.]+"(?: or "[\w.]+")*', re.A)
_REJECTED = re.compile(r'Field "([^"]+)" is not a valid field')
_CUDA = re.compile(r"^CUDA (?:UMD )?version *: *(\d[\d.]*)", re.I | re.M)


@dataclass
class Table:
    rows: list[dict[str, str]] = field(default_factory=list)
    """One per distinct line: each cell under its header, unit included (`power.draw [W]`)."""
    ragged: list[str] = field(default_factory=list)
    """The uuid labels of rows that have too many or too few cells."""
    lost: dict[str, str] = field(default_factory=dict)
    """What nvidia-smi said of each GPU that it could not open, by bus id."""
    stray: list[str] = field(default_factory=list)


def lines(text: str) -> list[str]:
    """Not `splitlines`, which would also split at the control characters that a process name may hold."""
    return [line for raw in text.lstrip("\ufeff").split("\n") if (line := raw.strip())]


def table(text: str, key: str = "uuid") -> Table:
    """Read the output of `--query-gpu` or its like. The query must include the GPU's UUID, as the field `key`."""
    result = Table()
    headers: list[str] = []
    for line in dict.fromkeys(lines(text)):
        cells = [cell.strip() for cell in line.split(",")]
        if lost := _NO_HANDLE.search(line):
            result.lost[bus_id(lost[1])] = " ".join(lost[2].split())
        elif key in cells:
            headers = cells
        elif headers and len(cells) == len(headers) and _names_a_gpu(cells[headers.index(key)]):
            result.rows.append(dict(zip(headers, cells, strict=True)))
        elif len(cells) > 1 and (uuid := next(filter(_PREFIXED_UUID.fullmatch, cells), None)):
            result.ragged.append(uuid_label(uuid))
        else:
            result.stray.append(line)
    return result


def processes(text: str) -> dict[str, list[Process]] | None:
    """Read `--query-compute-apps=gpu_uuid,pid,process_name,used_gpu_memory`, by uuid label. None without a header.

    The names may be left out of the query. One that holds a newline makes its row go on in the next line.
    """
    if not any(line.startswith("gpu_uuid,") for line in lines(text)):
        return None
    found: dict[str, list[Process]] = {}
    parts = _PROCESS_START.split(text)[1:]
    for uuid, pid, rest in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        name, memory = rest, None
        if ends := list(_PROCESS_END.finditer(rest)):
            name, mebibytes = rest[: ends[-1].start()], ends[-1][1]
            memory = int(mebibytes) << 20 if mebibytes else None
        found.setdefault(uuid_label(uuid), []).append(Process(int(pid), name.removeprefix(",").strip(), memory))
    return found


def field_names(help_text: str) -> dict[str, str]:
    """Read `--help-query-gpu`: every spelling of a field, mapped to its first."""
    entries = [re.findall(r'"(.+?)"', line) for line in lines(help_text) if _HELP_ENTRY.fullmatch(line)]
    return {spelling: spellings[0] for spellings in entries for spelling in spellings}


def rejected_field(text: str) -> str | None:
    match = _REJECTED.search(text)
    return match[1] if match else None


def cuda_version(version_text: str) -> str:
    match = _CUDA.search(version_text)
    return match[1] if match else ""


def _names_a_gpu(cell: str) -> bool:
    """A lost GPU's row has a placeholder such as `[GPU is lost]` where its UUID should be."""
    return bool(_UUID.fullmatch(cell)) or (cell.startswith("[") and cell.endswith("]"))
