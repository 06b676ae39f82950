"""Holds what dnf and zypper share: RPM's database, and the format of a .repo file."""

from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages.interface import RepositoryEntry

QUERY = ("rpm", "--query", "--queryformat", "%{NAME} %{VERSION} installed\\n")
SECTION_START = r"(?m)^(?=\[)"


def repository_entry(directory: str, repository: Repository) -> RepositoryEntry:
    """Return the .repo file of a signed repository."""
    name = repository.name
    key = f"/etc/pki/rpm-gpg/RPM-GPG-KEY-{name}.asc"
    text = f"[{name}]\nname={name}\nbaseurl={repository.url}\nenabled=1\ngpgcheck=1\ngpgkey=file://{key}\n"
    return RepositoryEntry(f"{directory}/{name}.repo", text, key)
