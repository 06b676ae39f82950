"""Plans for zypper, on openSUSE Leap."""

from exporter.host import paths
from remediator.plan.actions import Argv, Execute, Manage
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages import repository_files, rpm
from remediator.plan.packages.interface import DriverRequest, DriverSetup, Manager, RepositoryEntry, installed

_ZYPPER = ("zypper", "--non-interactive")
_INSTALL = (*_ZYPPER, "install", "--auto-agree-with-licenses", "--oldpackage")
_STALE_LIBRARIES = ("libnvidia-ml", "libnvidia-cfg")  # the distribution's own, which lag behind the module


class Zypper(Manager):
    file_suffix = ".rpm"
    repository_files = paths.ZYPPER_SOURCES
    entry_separator = rpm.SECTION_START

    def repository_entry(self, repository: Repository) -> RepositoryEntry:
        return rpm.repository_entry("/etc/zypp/repos.d", repository)

    def refresh_one(self, name: str, path: str) -> Argv:
        return (*_ZYPPER, "--gpg-auto-import-keys", "refresh", name)

    def toolkit_repository(self, case: Case) -> list[Step]:
        return repository_files.add_toolkit(case, self, "rpm/$basearch")

    def headers(self, release: str) -> str:
        return f"kernel-{release.rpartition('-')[2]}-devel"

    def driver_setup(self, case: Case, request: DriverRequest) -> DriverSetup:
        """Return the steps that remove the distribution's stale NVIDIA libraries, and keep them out."""
        case.notes.append("openSUSE support is unverified: it was tested only on stand-in packages.")
        stale = [name for name in _STALE_LIBRARIES if name in installed(case)]
        removal = []
        if stale:  # rpm leaves one that something needs, and the install then decides
            erase = Execute(("rpm", "--erase", *stale), optional=True)
            removal.append(Step("Remove the distribution's own, older NVIDIA libraries", erase))
        lock = Manage((*_ZYPPER, "addlock", *_STALE_LIBRARIES), self.name)
        return DriverSetup(
            before_install=removal,
            after_install=[Step("Keep the distribution's own, older NVIDIA libraries out", lock)],
            replaces_packages=bool(stale),
        )


ZYPPER = Zypper(
    "zypper",
    refresh=(*_ZYPPER, "refresh"),
    install=_INSTALL,
    reinstall=(*_INSTALL, "--force"),
    replacing=("--force-resolution",),
    download_only="--download-only",
    exact="{}={}",
    upstream="{}={}",
    offers=(*_ZYPPER, "--quiet", "search", "--details"),  # --match-exact would switch wildcards off
    offer=r"^[^|\n]*\| (?P<name>\S+) +\| package +\| (?P<version>\S+) +\| \S+ +\| (?!\(System Packages)",
    installed=rpm.QUERY,
    locked=r"^System management is locked.*",
    removed=r"^The following .* going to be REMOVED:\n((?: .*\n)+)",
    fine=(0, 100, 101, 102, 103, 106),  # these only inform
    added=r"^The following .* going to be (?:installed|upgraded|downgraded):\n((?: .*\n)+)",
    # A package that is installed in several versions is listed with its version.
    kernel=r"kernel-(default|64kb|azure|coco|debug|kvmsmall|longterm|rt|vanilla)(-base)?(-\d.*)?",
)
