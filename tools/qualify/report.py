"""The report: an anonymized bundle with one more document, so that whatever opens a bundle opens it too."""

import json
import os
import re
import tarfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from exporter.bundle import anonymize, archive, codec
from exporter.bundle.archive import BundleError
from tools.qualify import recording
from tools.qualify.samples import IDENTIFIER

VERSION = 1
DOCUMENT = "qualification.json"
Document = dict[str, Any]

_LABELLED_IDENTIFIER = re.compile(r"(?:GUID|PDI|Chassis Serial Number)[ \t]*:[ \t]*(\w{8,})")
_PROCESS_NAME = re.compile(r"(^ +Type +: [CGM+]+\n +Name +: |is busy with ).*", re.M)


def anonymized(document: Document, host_names: Iterable[str]) -> Document:
    """Return the document without serial numbers, UUIDs and host names."""
    printed = "\n".join(run["stdout"] for run in document["nvidia_smi"].values())
    serials = anonymize.serials_in(printed) | _serials_of_gpus(document)
    masks = anonymize.Masks([], serials)
    identifiers = _identifiers(document["nvidia_smi"])

    def mask(text: str) -> str:
        for identifier in identifiers:  # These must still read as numbers in a replay.
            text = text.replace(identifier, re.sub(r"[1-9a-fA-F]", "0", identifier))
        return masks(without_process_names(text))

    masked: Document = codec.dump(document, mask)
    # Only our own messages can hold a host's name. A node that is called "gpu" must not change what nvidia-smi printed.
    masked["errors"] = codec.dump(masked["errors"], anonymize.Masks(host_names, []))
    return masked


def without_process_names(text: str) -> str:
    """`nvidia-smi -q` and the active test name each process by its path, which often holds a user's name."""
    return _PROCESS_NAME.sub(r"\1[hidden]", text)


def _serials_of_gpus(document: Document) -> set[str]:
    gpus = [gpu for backend in document["backends"].values() for gpu in backend["gpus"].values()]
    return set().union(*(anonymize.serials_in(f"serial: {gpu['gpu_info.serial'][0]}") for gpu in gpus))


def _identifiers(runs: recording.Runs) -> set[str]:
    """Return the values of the fields that name a machine with a number."""
    found = set()
    for arguments, run in runs.items():
        found.update(_LABELLED_IDENTIFIER.findall(run["stdout"]))
        if arguments.startswith("--query-gpu="):
            names = arguments.split()[0].partition("=")[2].split(",")
            for row in run["stdout"].splitlines()[1:]:
                cells = zip(names, map(str.strip, row.split(",")), strict=False)
                found.update(cell for name, cell in cells if IDENTIFIER.search(name) and re.fullmatch(r"\w{8,}", cell))
    return {each for each in found if any(map(str.isdigit, each))}


def write(path: Path, document: Document, summary: str, bundle: Path | None) -> None:
    """Write a new file, for its owner's eyes only. Without a bundle it holds only our own two documents."""
    members: dict[str, bytes] = {}
    if bundle:
        with tarfile.open(bundle) as tar:
            for entry in tar:
                if file := tar.extractfile(entry):
                    text = without_process_names(file.read().decode())
                    members[entry.name.removeprefix(f"{archive.DIRECTORY}/")] = text.encode()
    about = json.loads(members.pop(archive.MANIFEST, b"{}"))
    members |= {DOCUMENT: json.dumps(document, indent=1).encode(), "summary.txt": summary.encode()}
    data = archive.pack(members, about, time.time())
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as report:
        report.write(data)


def read(path: Path) -> Document:
    """Raises BundleError."""
    document: Document = archive.read(path, [DOCUMENT])[DOCUMENT]
    if document.get("version") != VERSION:
        raise BundleError(f"its format version is {document.get('version')!r}, and this release reads {VERSION}")
    return document


def replay_differences(document: Document) -> list[str]:
    """Return where today's exec backend reads the recording otherwise than it was read on the node."""
    then, now = document["recorded_values"], recording.replay(document["nvidia_smi"])
    return [
        f"{name} of {address}: {value!r} on the node, {now.get(address, {}).get(name)!r} in the replay"
        for address, values in then.items()
        for name, value in values.items()
        if now.get(address, {}).get(name) != value
    ]
