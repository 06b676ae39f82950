"""Plans for apt, on Debian and Ubuntu."""

import re
from collections.abc import Sequence

from exporter.host import paths, versions
from exporter.host.facts import Kernel, known, maybe
from remediator.plan.actions import ANY_CONTENT, BRANCH, STATE, Argv, Download, Install, Manage, Pin, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages import apt_sources, repository_files
from remediator.plan.packages.interface import DriverRequest, DriverSetup, Manager, RepositoryEntry, Want, installed
from remediator.plan.packages.repository_files import CUDA, mirrored

_DIRECTORY = "/etc/apt/sources.list.d"
_CUDA_KEYRING = "cuda-keyring_1.1-1_all.deb"
_DRIVER_PACKAGES = "*nvidia* libcuda* libnvcuvid* libnvoptix* libxnvctrl* cuda-drivers*"
_IMAGE_METAPACKAGE = re.compile(r"linux-image-(?!extra|unsigned|signed)([a-z].*)")
# From these versions on, Ubuntu's kernels keep all their modules in one package.
_NO_EXTRAS_FROM, _NO_EXTRAS_FOR_NVIDIA_FROM = (7, 0), (6, 14)


class Apt(Manager):
    file_suffix = ".deb"
    repository_files = paths.APT_SOURCES
    entry_separator = r"\n\s*\n"

    def search_term(self, name: str) -> str:
        if BRANCH not in name:
            return name
        return f"^{name.replace(BRANCH, '[0-9]+')}$"

    def file_command(self) -> Argv:
        return self.reinstall

    def hold(self, names: Sequence[str]) -> list[Step]:
        return [Step(f"Hold {', '.join(names)} again", Manage(("apt-mark", "hold", *names), self.name))]

    def repository_entry(self, repository: Repository) -> RepositoryEntry:
        key = f"/usr/share/keyrings/{repository.name}-keyring.gpg"
        line = f"deb [signed-by={key}] {repository.url} {repository.suite}\n"
        return RepositoryEntry(f"{_DIRECTORY}/{repository.name}.list", line, key)

    def refresh_one(self, name: str, path: str) -> Argv:
        return (
            *self.refresh,
            *("-o", f"Dir::Etc::SourceList={path}"),
            *("-o", "Dir::Etc::SourceParts=-"),
            *("-o", "APT::Get::List-Cleanup=0"),
            *("-o", "APT::Update::Error-Mode=any"),
        )

    def toolkit_repository(self, case: Case) -> list[Step]:
        return repository_files.add_toolkit(case, self, "deb/$(ARCH)")

    def cuda_repository(self, case: Case, system: str, tree: str) -> list[Step]:
        """Return the steps that install NVIDIA's cuda-keyring package, which brings the key and the entry."""
        url = f"{CUDA}/{system}/{tree}/"
        package, entry = f"{STATE}/{_CUDA_KEYRING}", f"{_DIRECTORY}/cuda-{system}-{tree}.list"
        download = Download(package, mirrored(case, url + _CUDA_KEYRING), "deb")
        command = (*self.reinstall, "-o", "DPkg::Options::=--force-confmiss", package)
        steps = [
            Step("Download the key of NVIDIA's CUDA repository", download),
            Step("Add NVIDIA's CUDA repository", Install(command, self.name, (("cuda-keyring", ""),))),
        ]
        if (mirror := mirrored(case, url)) != url:
            line = f"deb [signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg] {mirror} /\n"
            steps.append(Step("Point it at your mirror", Write(entry, line, ANY_CONTENT)))
        return [*steps, repository_files.check(self, "cuda", entry)]

    def headers(self, release: str) -> str:
        return f"linux-headers-{release}"

    def dkms_companions(self, case: Case, kernels: Sequence[Kernel]) -> list[Want]:
        """Return the headers' metapackages, without which a later kernel would arrive with no module.

        They are optional, because on Debian 13 the newest headers depend on the newest kernel.
        """
        names = [f"linux-headers-{series}" for series in kernel_series(case)]
        return [Want(name, optional=True) for name in names if name not in installed(case)]

    def extra_modules(self, case: Case, release: str) -> list[Want]:
        """Return Ubuntu's linux-modules-extra. It is optional, because only the index knows which kernels have one."""
        name = f"linux-modules-extra-{release}"
        limit = _NO_EXTRAS_FOR_NVIDIA_FROM if "-nvidia" in release else _NO_EXTRAS_FROM
        if known(case.facts.system).id != "ubuntu" or versions.numbers(release) >= limit or name in installed(case):
            return []
        return [Want(name, optional=True)]

    def driver_setup(self, case: Case, request: DriverRequest) -> DriverSetup:
        if request.version:
            return DriverSetup(before_download=[_pin(f"Keep the driver at {request.version}", f"{request.version}*")])
        if request.branch and request.from_cuda:
            summary = f"Keep the driver on {request.branch_in_words}"
            return DriverSetup(before_download=[_pin(summary, f"{request.branch}.*")])
        if maybe(case.survey.files.get(paths.DRIVER_PIN)):
            case.notes.append(f"{paths.DRIVER_PIN} pins the driver's version. Remove it if the newest is wanted.")
        return DriverSetup()


def kernel_series(case: Case) -> list[str]:
    """Return the series of kernels that the node's metapackages follow, such as generic-hwe-24.04."""
    return [match[1] for name in installed(case) if (match := _IMAGE_METAPACKAGE.fullmatch(name))]


def enable_non_free(case: Case) -> list[Step]:
    """Return the steps that add the components with NVIDIA's driver to Debian's own entries."""
    components = ["contrib", "non-free"]
    if known(case.facts.system).version != "11":
        components.append("non-free-firmware")
    steps, recognised = [], False
    for path, text in repository_files.read(case, APT).items():
        edited = apt_sources.with_components(path, text, components, case.options.debian_mirrors)
        if edited is None:
            continue
        recognised = True
        if edited != text:
            summary = f"Enable {', '.join(components)} for Debian's own entries"
            steps.append(Step(summary, Write(path, edited, digest(text))))
    if not recognised:
        case.notes.append(
            "No entry in apt's sources is recognisably Debian's, so none gets the non-free component. "
            "If the driver cannot be found, list your mirror under debian_mirrors in a --sources file."
        )
    return steps


def _pin(summary: str, pattern: str) -> Step:
    text = f"Package: {_DRIVER_PACKAGES}\nPin: version {pattern}\nPin-Priority: 1001\n"
    return Step(summary, Pin(paths.DRIVER_PIN, text))


_APT_GET = ("apt-get", "--yes", "-o", "DPkg::Lock::Timeout=5")
_INSTALL = (*_APT_GET, "-o", "DPkg::Options::=--force-confold", "install", "--no-install-recommends")

APT = Apt(
    "apt",
    refresh=(*_APT_GET, "update"),
    install=(*_INSTALL, "--allow-downgrades"),
    reinstall=(*_INSTALL, "--reinstall", "--allow-change-held-packages"),
    replacing=(),
    download_only="--download-only",
    exact="{}={}",
    upstream="{}={}-*",
    offers=("apt-cache", "madison"),
    offer=r"^ *(?P<name>[^\s:]+)\S* \| +(?P<version>\S+) \| .*(?<!Sources)$",
    installed=("dpkg-query", "--show", "--showformat", "${Package} ${Version} ${db:Status-Status}\\n"),
    locked=r"^E: (Could not get lock|Unable to (acquire|lock) ).*",
    removed=r"^Remv ([^\s:]+)",
    simulate=("--simulate",),
    added=r"^Inst ([^\s:]+)\S* \(",  # an upgrade has the old version in brackets at this place
    kernel=r"linux-image-(unsigned-)?\d.*",
    describe=("apt-cache", "--no-all-versions", "show"),
    built_for=r"^(?:Depends|Provides):.*\bnvidia-(?:kernel-common|dkms)-\S+ \(>?= ([0-9.]+)",
    remove="{}-",
    expand=("apt-cache", "search", "--names-only"),  # madison silently finds nothing for a regular expression
)
