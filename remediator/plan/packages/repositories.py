"""Plans the steps that add a package repository. One that the host already has is left as it is, but for its key."""

from collections.abc import Iterator

from exporter.host import paths
from exporter.host.facts import known
from remediator.plan.actions import Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository
from remediator.plan.packages import apt, repository_files
from remediator.plan.packages.managers import MANAGERS
from remediator.plan.packages.repository_files import CUDA
from remediator.plan.packages.steps import manager

FILES = {name: tool.repository_files for name, tool in MANAGERS.items()}

_LEAP = "https://download.nvidia.com/opensuse/leap"
# How NVIDIA's CUDA repository names each system. All others take RHEL's packages.
_CUDA_SYSTEMS = {"ubuntu": "ubuntu{major}{minor}", "debian": "debian{major}"}
_CUDA_TREES = {"aarch64": "sbsa"}
_NVLSM_ONLY = """\
# The driver comes from Ubuntu's archive. Only nvlsm may come from NVIDIA's CUDA repository.
Package: nvlsm
Pin: release l=NVIDIA CUDA
Pin-Priority: 500

Package: *
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""


def add(case: Case, repository: Repository | str) -> list[Step]:
    """Return the steps that add a driver source's repository, which is described, named, or "" for none."""
    if isinstance(repository, Repository):
        return list(signed(case, repository))
    if not repository:
        return []
    recipes = {"non-free": _non_free, "cuda": _cuda, "leap": _leap}
    return recipes[repository](case)


def signed(case: Case, repository: Repository, site: str = "") -> Iterator[Step]:
    """Yield the steps that add a repository with its key. Any entry under `site` counts as this repository."""
    yield from repository_files.add_signed(case, manager(case), repository, site)


def toolkit(case: Case) -> Iterator[Step]:
    """Yield the steps that add the container toolkit's repository."""
    yield from manager(case).toolkit_repository(case)


def epel(case: Case) -> Iterator[Step]:
    """Yield the step that adds EPEL, on the systems that have DKMS only there."""
    yield from manager(case).dkms_repository(case)


def has_cuda(case: Case) -> bool:
    """Return whether the host has NVIDIA's CUDA repository."""
    return bool(known(case.facts.system).family) and repository_files.has(case, manager(case), CUDA)


def cuda_for_nvlsm(case: Case) -> list[Step]:
    """Return the steps that add NVIDIA's CUDA repository to Ubuntu, for nvlsm alone."""
    steps = _cuda(case)
    if not steps:
        return []
    pin = Step("Let nothing but nvlsm come from NVIDIA's CUDA repository", Write(paths.NVLSM_PIN, _NVLSM_ONLY))
    return [pin, *steps]


def _non_free(case: Case) -> list[Step]:
    manager(case)  # refuses while dpkg is unfinished
    return apt.enable_non_free(case)


def _cuda(case: Case) -> list[Step]:
    system, tool = known(case.facts.system), manager(case)
    major, _, minor = system.version.partition(".")
    name = _CUDA_SYSTEMS.get(system.id, "rhel{major}").format(major=major, minor=minor)
    if repository_files.has(case, tool, f"{CUDA}/{name}"):
        return []
    return tool.cuda_repository(case, name, _CUDA_TREES.get(case.survey.architecture, "x86_64"))


def _leap(case: Case) -> list[Step]:
    url = f"{_LEAP}/{known(case.facts.system).version}"
    return list(signed(case, Repository("nvidia-gfx", url, f"{url}/repodata/repomd.xml.key")))
