"""Reads which repositories a host has, and plans the part of adding one that every package manager shares."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

from exporter.host.facts import Unknown
from remediator.errors import RefusedError
from remediator.plan.actions import Download, Manage, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages.interface import Manager

CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
TOOLKIT = "https://nvidia.github.io/libnvidia-container"
TOOLKIT_NAME = "nvidia-container-toolkit"

_COMMENT = re.compile(r"^[ \t]*#.*\n?", re.M)
_DISABLED = re.compile(r"^enabled\s*[:=]\s*(0|no|false)\s*$", re.I | re.M)


def read(case: Case, tool: Manager) -> dict[str, str]:
    """Return the text of each of the manager's repository files, by path."""
    texts = {}
    for path, text in sorted(case.survey.files.items()):
        if not any(fnmatchcase(path, pattern) for pattern in tool.repository_files):
            continue
        if isinstance(text, Unknown):
            raise RefusedError(f"{path} cannot be read, so the host's repositories are not known.")
        texts[path] = text
    return texts


def enabled(case: Case, tool: Manager) -> str:
    """Return the entries of the repositories that are switched on, as one text."""
    entries = []
    for text in read(case, tool).values():
        entries += re.split(tool.entry_separator, _COMMENT.sub("", text))
    return "\n".join(entry for entry in entries if not _DISABLED.search(entry))


def has(case: Case, tool: Manager, url: str) -> bool:
    """Return whether the host has a repository under this address, or under its mirror."""
    return mirrored(case, url).rstrip("/") in enabled(case, tool)


def mirrored(case: Case, url: str) -> str:
    """Return the address on the site's mirror. The longest start that matches counts."""
    for start, mirror in sorted(case.options.mirrors, key=lambda pair: -len(pair[0])):
        if url.startswith(start):
            return mirror + url.removeprefix(start)
    return url


def add_signed(case: Case, tool: Manager, repository: Repository, site: str = "") -> list[Step]:
    """Return the steps that add a repository with its key. Any entry under `site` counts as this repository."""
    name = repository.name
    entry = tool.repository_entry(replace(repository, url=mirrored(case, repository.url)))
    key = Download(entry.key_path, mirrored(case, repository.key), "key", sha256=repository.key_sha256)
    if not has(case, tool, site or repository.url):
        return [
            Step(f"Download the key of the {name} repository", key),
            Step(f"Add the {name} repository", Write(entry.path, entry.text)),
            check(tool, name, entry.path),
        ]
    if entry.key_path in enabled(case, tool):
        return [Step(f"Renew the key of the {name} repository, which may have changed", replace(key, optional=True))]
    return []


def add_toolkit(case: Case, tool: Manager, tree: str) -> list[Step]:
    """Return the steps that add one tree of the container toolkit's repository, with its key."""
    return add_signed(case, tool, Repository(TOOLKIT_NAME, f"{TOOLKIT}/stable/{tree}", f"{TOOLKIT}/gpgkey"), TOOLKIT)


def check(tool: Manager, name: str, path: str) -> Step:
    """Return the step that removes a new repository if it does not answer, since it would break every later run."""
    refresh = Manage(tool.refresh_one(name, path), tool.name, reverts=path)
    return Step(f"Check that the {name} repository answers", refresh)
