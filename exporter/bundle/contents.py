"""Puts a bundle together, and opens one."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from exporter import __version__
from exporter.bundle import anonymize, archive, codec, credentials
from exporter.bundle.archive import BundleError
from exporter.bundle.collect import Evidence
from exporter.checks.report import evaluate, plain
from exporter.host.facts import Facts

_FACTS, _SURVEY, _VERDICTS = "facts.json", "survey.json", "verdicts.json"
_README = """\
This is the evidence from one GPU node, saved by nvidia-gpu-exporter {release} at {created}.

  verdicts.json   what each check said on the node
  kernel.log      the kernel's log since the boot
  commands/       what nvidia-smi, lspci and ipmitool printed
  files/          copies of the node's files, each under its own path
  journal.json    the repairs that the remediator has made on the node
  facts.json      all that the checks read
  survey.json     what else a repair is planned from
  manifest.json   the checksums, and under "missing" what could not be collected

"[hidden]" stands for a value that could have been a secret. Comments were removed from config files.
To judge the node again, on any machine: nvidia-gpu-exporter doctor --bundle FILE.tar.gz
"""


@dataclass(frozen=True)
class Contents:
    """This is all that goes into a bundle."""

    facts: Facts
    survey: object  # the planner's dataclass, with its config files stripped already
    evidence: Evidence
    documents: Mapping[str, object] = field(default_factory=dict)  # further dataclasses or JSON data, by file name
    flags: Sequence[str] = ()  # those that `apply` must be given to judge the node in the same way
    host_names: Collection[str] = ()


@dataclass(frozen=True)
class Bundle:
    """This is what `doctor` and `plan` need of a bundle."""

    facts: Facts
    survey: dict[str, Any]  # as `codec.dump` left it
    flags: tuple[str, ...]
    remarks: tuple[str, ...]  # for the person who reads the verdicts


def pack(contents: Contents, created: float, *, anonymous: bool = False) -> tuple[bytes, list[str]]:
    """Return the archive, and a sentence for each thing that it lacks."""
    missing = list(contents.evidence.missing)
    mask: Callable[[str], str] = _masks(contents, missing) if anonymous else str

    def stripped(text: str) -> str:
        return mask(credentials.strip(text))

    report = evaluate(contents.facts)
    documents = {
        _VERDICTS: codec.dump({verdict.name: verdict for verdict in report.verdicts}, stripped),
        _FACTS: codec.dump(contents.facts, stripped),
        _SURVEY: codec.dump(contents.survey, mask),
        **{name: codec.dump(document, stripped) for name, document in contents.documents.items()},
    }
    when = datetime.fromtimestamp(created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    texts = {"README.txt": _README.format(release=__version__, created=when)}
    texts |= {name: json.dumps(document, indent=1) + "\n" for name, document in documents.items()}
    texts |= {mask(name): mask(text) for name, text in sorted(contents.evidence.texts.items())}
    about = {
        "release": __version__,
        "created": when,
        "anonymized": anonymous,
        "flags": codec.dump(contents.flags, stripped),
        "missing": codec.dump(missing, mask),
    }
    members = {name: text.encode(errors="replace") for name, text in texts.items()}
    return archive.pack(members, about, created), missing


def load(path: Path) -> Bundle:
    """Raises BundleError."""
    documents = archive.read(path, (_FACTS, _SURVEY, _VERDICTS))
    manifest = documents[archive.MANIFEST]
    try:
        facts = codec.load(Facts, documents[_FACTS])
    except codec.MismatchError as place:
        raise BundleError(f"it holds {place} in a form that this release cannot read") from None
    flags = manifest.get("flags")
    if not isinstance(flags, list) or not all(re.fullmatch(r"--[a-z.-]+(=.*)?", str(flag)) for flag in flags):
        raise BundleError(f"the flags in its {archive.MANIFEST} are damaged")
    remarks = [f"This is a node as it was at {manifest.get('created')}, saved by release {manifest.get('release')}."]
    remarks += _disagreements(facts, documents[_VERDICTS])
    return Bundle(facts, documents[_SURVEY], tuple(flags), tuple(map(plain, remarks)))


def _disagreements(facts: Facts, verdicts: Mapping[str, Any]) -> list[str]:
    """Say where this release judges otherwise than the one on the node did."""
    remarks, new = [], []
    for verdict in evaluate(facts).verdicts:
        earlier = verdicts.get(verdict.name)
        if not isinstance(earlier, dict):
            new.append(verdict.name)
        elif earlier.get("status") != verdict.status:
            remarks.append(f"On the node, {verdict.name} was {earlier.get('status')}: {earlier.get('summary')}")
    if new:
        remarks.append(f"That release lacked these checks, so it may not have read what they need: {', '.join(new)}.")
    return remarks


def _masks(contents: Contents, missing: list[str]) -> anonymize.Masks:
    """Search the whole bundle first, since a serial number is labelled in one place and bare in another."""
    documents = [contents.facts, contents.survey, *contents.documents.values()]
    texts = [json.dumps(codec.dump(document, credentials.strip)) for document in documents]
    texts += [f"{name.rpartition('/')[2]}: {text}" for name, text in contents.evidence.texts.items()]
    serials = set().union(*map(anonymize.serials_in, texts))
    hosts = set(contents.host_names).union(*(anonymize.hosts_in(text, contents.host_names) for text in texts))
    if _changes_a_verdict(contents.facts, anonymize.Masks(hosts, serials)):
        for word in sorted(hosts | serials):
            if _changes_a_verdict(contents.facts, anonymize.Masks([word], [])):
                missing.append(f"The name {word} is not masked, since it is also a word that the checks go by.")
                hosts.discard(word)
                serials.discard(word)
    return anonymize.Masks(hosts, serials)


def _changes_a_verdict(facts: Facts, masks: anonymize.Masks) -> bool:
    def statuses(judged: Facts) -> list[tuple[str, bool]]:
        settled = replace(judged, just_booted=False, packages_busy=False)
        return [(verdict.status, verdict.warning) for verdict in evaluate(settled).verdicts]

    try:
        return statuses(codec.load(Facts, codec.dump(facts, masks))) != statuses(facts)
    except codec.MismatchError:
        return True
