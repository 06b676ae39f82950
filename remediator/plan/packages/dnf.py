"""Plans for dnf, on RHEL and the systems that are built from it."""

import re
from collections.abc import Sequence

from exporter.host import paths, versions
from exporter.host.facts import Kernel, known
from remediator.plan.actions import Argv, Download, Install, Manage
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages import repository_files, rpm
from remediator.plan.packages.interface import DriverRequest, DriverSetup, Manager, RepositoryEntry, Want, installed
from remediator.plan.packages.repository_files import CUDA, TOOLKIT, TOOLKIT_NAME, mirrored

_DNF = ("dnf", "--assumeyes", "--setopt=exit_on_lock=True")
_DIRECTORY = "/etc/yum.repos.d"
_EPEL = "https://dl.fedoraproject.org/pub/epel"
# The systems whose own repositories lack the epel-release package.
_EPEL_BY_ADDRESS = ("rhel",)
_FIRST_WITH_MATCHED_HEADERS, _FIRST_WITHOUT_STREAMS = 9, 10
# The kernels for which EPEL's dkms requires a -devel-matched package, and the release of such a kernel.
_MATCHED_KERNELS = ("kernel", "kernel-64k", "kernel-debug")
_OWN_RELEASE = re.compile(r".*\.el\d+(_\d+)*(\.\d+)*\.(x86_64|aarch64)")
# The end of a branch's stream, and the stream that follows the newest branch.
_STREAMS = {"open": ("open", "open-dkms"), "proprietary": ("dkms", "latest-dkms")}


class Dnf(Manager):
    file_suffix = ".rpm"
    repository_files = paths.DNF_SOURCES
    entry_separator = rpm.SECTION_START

    def repository_entry(self, repository: Repository) -> RepositoryEntry:
        return rpm.repository_entry(_DIRECTORY, repository)

    def refresh_one(self, name: str, path: str) -> Argv:
        return (*self.refresh, f"--repo={name}", f"--setopt={name}.skip_if_unavailable=False")

    def toolkit_repository(self, case: Case) -> list[Step]:
        if repository_files.has(case, self, TOOLKIT):
            return []
        return self._published(case, TOOLKIT_NAME, f"{TOOLKIT}/stable/rpm", section=TOOLKIT_NAME)

    def cuda_repository(self, case: Case, system: str, tree: str) -> list[Step]:
        return self._published(case, f"cuda-{system}", f"{CUDA}/{system}/{tree}", section=f"cuda-{system}-{tree}")

    def dkms_repository(self, case: Case) -> list[Step]:
        if "dkms" in installed(case) or re.search(r"^\[epel\]", repository_files.enabled(case, self), re.M):
            return []
        package = "epel-release"
        if known(case.facts.system).id in _EPEL_BY_ADDRESS:
            package = mirrored(case, f"{_EPEL}/epel-release-latest-{_major(case)}.noarch.rpm")
        return [Step("Add EPEL, which has DKMS", Install((*self.install, package), self.name, (("epel-release", ""),)))]

    def headers(self, release: str) -> str:
        name, version = _kernel_package(release)
        return f"{name}-devel-{version}"

    def dkms_companions(self, case: Case, kernels: Sequence[Kernel]) -> list[Want]:
        """Return kernel-devel-matched at the version of a kernel that is installed.

        dkms requires that package at any version. dnf would take the newest, and with it a newer kernel-core, which
        lacks most of its modules and boots next.
        """
        present = installed(case)
        if "dkms" in present or _major(case) < _FIRST_WITH_MATCHED_HEADERS:
            return []
        matched = {name: present[f"{name}-core"].full_version for name in _MATCHED_KERNELS if f"{name}-core" in present}
        for kernel in kernels:  # their headers are needed anyway
            name, version = _kernel_package(kernel.release)
            if name in _MATCHED_KERNELS and _OWN_RELEASE.fullmatch(version):
                matched[name] = version
        return [
            Want(f"{name}-devel-matched-{version}")
            for name, version in matched.items()
            if f"{name}-devel-matched" not in present
        ]

    def driver_setup(self, case: Case, request: DriverRequest) -> DriverSetup:
        if not request.from_cuda:
            return DriverSetup()
        if _major(case) < _FIRST_WITHOUT_STREAMS:
            # An enabled stream hides all others, and with none enabled every version is hidden.
            return DriverSetup(search_options=("--disable-modular-filtering",), before_download=self._stream(request))
        if request.branch:
            return DriverSetup(before_download=self._versionlock(request))
        return DriverSetup()

    def _published(self, case: Case, name: str, directory_url: str, section: str) -> list[Step]:
        """Return the steps that add a repository by the .repo file that its publisher provides."""
        path, url = f"{_DIRECTORY}/{name}.repo", mirrored(case, f"{directory_url}/{name}.repo")
        download = Download(path, url, "repo", section, mirrors=case.options.mirrors)
        return [Step(f"Add the {name} repository", download), repository_files.check(self, section, path)]

    def _stream(self, request: DriverRequest) -> list[Step]:
        suffix, stream = _STREAMS[request.flavour]
        if request.branch:
            stream = f"{request.branch}-{suffix}"
        return [
            self._step(f"Check that there is a {stream} stream", "module", "list", f"nvidia-driver:{stream}"),
            self._step("Forget any earlier driver stream", "module", "reset", "nvidia-driver"),
            self._step(f"Enable the {stream} stream", "module", "enable", f"nvidia-driver:{stream}"),
        ]

    def _versionlock(self, request: DriverRequest) -> list[Step]:
        plugin = [Want("python3-dnf-plugin-versionlock")]
        pattern = f"*nvidia*{request.branch}*"
        return [
            *self.transaction(self.install, "Install", "dnf's versionlock plugin", plugin),
            self._step(f"Keep the driver on {request.branch_in_words}", "versionlock", "add", pattern),
        ]

    def _step(self, summary: str, *words: str) -> Step:
        return Step(summary, Manage((*_DNF, *words), self.name))


def _major(case: Case) -> int:
    numbers = versions.numbers(known(case.facts.system).version)
    return numbers[0] if numbers else 0


def _kernel_package(release: str) -> tuple[str, str]:
    """Return the name and version of a kernel's package. A variant ends the release, as in 5.14.0-1.el9.aarch64+64k."""
    version, _, variant = release.partition("+")
    name = f"kernel-{variant}" if variant else "kernel"
    return name, version


DNF = Dnf(
    "dnf",
    refresh=(*_DNF, "makecache", "--refresh"),
    install=(*_DNF, "install"),
    reinstall=(*_DNF, "reinstall"),
    replacing=("--allowerasing",),
    download_only="--downloadonly",
    exact="{}-{}",
    upstream="{}-{}",
    offers=(*_DNF, "--quiet", "repoquery", "--queryformat", "%{name} %{version}-%{release}\\n"),
    offer=r"^(?P<name>\S+) (?P<version>[0-9]\S*)$",
    installed=rpm.QUERY,
    locked=r"^.*(already locked by|can't create transaction lock).*",
    removed=r"^Removing dependent packages:\n((?: .*\n)+)",
    added=r"^(?:Installing|Upgrading|Downgrading)[\w /]*:\n((?: .*\n)+)",
    kernel=r"kernel(-(64k|rt|debug|uek|ml|lt))*(-core|-uki-virt)?",
)
