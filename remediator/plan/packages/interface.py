"""Declares what the planners and the executor may ask of a package manager."""

import re
from collections.abc import Sequence
from typing import ClassVar

from exporter.frozen import frozen
from exporter.host.facts import Flavour, Kernel, Package, maybe
from remediator.plan.actions import BRANCH, Argv, Fetch, Install
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia.sources import Repository


@frozen
class Want:
    """A package to install."""

    name: str
    version: str = ""  # upstream's; "" for the newest
    full_version: str = ""  # the package manager's, for one exact build
    optional: bool = False  # left out, with the reason, if it is not on offer or would do harm
    for_driver: str = ""  # the driver version that this prebuilt module must have been built for


@frozen
class RepositoryEntry:
    """The file that tells a package manager about a repository, and the place of the repository's key."""

    path: str
    text: str
    key_path: str


@frozen
class DriverRequest:
    """What a fresh driver must be, and must remain through later upgrades."""

    flavour: Flavour
    version: str  # "" unless one version was asked for
    branch: str  # "580", the blank for a branch that the package index must tell, or "" if any will do
    from_cuda: bool  # NVIDIA's CUDA repository has every branch under the same names, so an upgrade takes the newest

    @property
    def branch_in_words(self) -> str:
        return "the branch that was found" if self.branch == BRANCH else f"branch {self.branch}"


@frozen
class DriverSetup:
    """What a package manager needs around the installation of a fresh driver."""

    search_options: Argv = ()  # make its search show every branch
    before_download: Sequence[Step] = ()
    before_install: Sequence[Step] = ()
    after_install: Sequence[Step] = ()
    replaces_packages: bool = False  # some installed packages must go, although the node has no driver


@frozen
class Manager:
    """A package manager. The fields are its commands and the shapes of its output, and a subclass adds its planning."""

    name: str
    refresh: Argv
    install: Argv
    reinstall: Argv
    replacing: Argv  # options that let an install push out what conflicts
    download_only: str
    exact: str  # a package at a full version
    upstream: str  # a package at any revision of an upstream version
    offers: Argv
    offer: str  # a regular expression for one line of that, with the groups `name` and `version`
    installed: Argv  # prints "name version state" for packages
    locked: str  # a regular expression for the complaint that another process is at work
    removed: str  # a regular expression for the part of its output that lists what it would remove
    simulate: Argv = ()  # for a manager that removes packages unasked; the others tell while they download
    fine: tuple[int, ...] = (0,)  # exit codes
    added: str = ""  # like `removed`, for what it would add
    kernel: str = ""  # a regular expression for the name of a package that holds a kernel
    describe: Argv = ()  # prints the dependencies of the version that an install would take
    built_for: str = ""  # a regular expression that finds in those the driver version of a prebuilt module
    remove: str = ""  # a package that an install is to take away
    expand: Argv = ()  # lists the names that match a search term with a leading ^, where `offers` takes only names

    file_suffix: ClassVar[str] = ""  # of its package files
    repository_files: ClassVar[tuple[str, ...]] = ()  # glob patterns
    entry_separator: ClassVar[str] = ""  # a regular expression that splits such a file into repositories

    # Commands and their output

    def spec(self, want: Want) -> str:
        """Return the argument that names a package on the command line."""
        if want.full_version:
            return self.exact.format(want.name, want.full_version)
        if want.version:
            return self.upstream.format(want.name, want.version)
        return want.name

    def search_term(self, name: str) -> str:
        """Return the argument that finds a package under every branch that its name may have."""
        return name.replace(BRANCH, "*")

    def transaction(
        self, command: Argv, verb: str, what: str, wants: Sequence[Want], may_remove: str = ""
    ) -> list[Step]:
        """Return the step that downloads the packages, and the step that installs them."""
        specs = [self.spec(want) for want in wants]
        packages = tuple((want.name, want.version) for want in wants)
        modules = tuple((want.name, want.for_driver) for want in wants if want.for_driver)
        optional = all(want.optional for want in wants) and bool(wants)
        download = Fetch((*command, self.download_only, *specs), self.name, packages, may_remove, optional, modules)
        install = Install((*command, *specs), self.name, packages, optional)
        return [Step(f"Download {what}", download), Step(f"{verb} {what}", install)]

    def file_command(self) -> Argv:
        """Return the command that installs a package file."""
        return self.install

    def hold(self, names: Sequence[str]) -> list[Step]:
        """Return the steps that hold packages again, where a reinstall releases them."""
        return []

    def removals(self, output: str) -> list[str]:
        """Return the packages that a transaction would remove."""
        return _listed_names(self.removed, output)

    def added_kernels(self, output: str) -> list[str]:
        """Return the kernel packages that a transaction would add."""
        return [name for name in _listed_names(self.added, output) if re.fullmatch(self.kernel, name)]

    # Repositories

    def repository_entry(self, repository: Repository) -> RepositoryEntry:
        """Return the file that adds a signed repository."""
        raise NotImplementedError

    def refresh_one(self, name: str, path: str) -> Argv:
        """Return a command that reads only this repository, and fails if it does not answer."""
        raise NotImplementedError

    def toolkit_repository(self, case: Case) -> list[Step]:
        """Return the steps that add the repository of the container toolkit."""
        raise NotImplementedError

    def cuda_repository(self, case: Case, system: str, tree: str) -> list[Step]:
        """Return the steps that add NVIDIA's CUDA repository for a system, such as rhel9, and a tree, such as sbsa."""
        raise NotImplementedError

    def dkms_repository(self, case: Case) -> list[Step]:
        """Return the steps that add a repository with DKMS, where the system's own have none."""
        return []

    # Kernels and drivers

    def headers(self, release: str) -> str:
        """Return the package with a kernel's headers."""
        raise NotImplementedError

    def dkms_companions(self, case: Case, kernels: Sequence[Kernel]) -> list[Want]:
        """Return what goes with DKMS besides the headers of these kernels."""
        return []

    def extra_modules(self, case: Case, release: str) -> list[Want]:
        """Return the package with the modules that a kernel's own package leaves out, if there can be one."""
        return []

    def driver_setup(self, case: Case, request: DriverRequest) -> DriverSetup:
        """Return the steps that select a fresh driver's branch or version, and keep it through upgrades."""
        return DriverSetup()


def installed(case: Case) -> dict[str, Package]:
    """Return the installed packages that concern GPUs and kernels, by name."""
    packages = maybe(case.facts.packages)
    if packages is None:
        return {}
    return {package.name: package for package in packages.installed}


def _listed_names(pattern: str, output: str) -> list[str]:
    """Return the names in the parts of the output that match.

    Such a part is either a table, whose rows begin with one space and a name, or nothing but names.
    """
    listed = "\n".join(re.findall(pattern, output, re.M))
    first_column: list[str] = re.findall(r"^ (\S+)", listed, re.M)
    return first_column or listed.split()
