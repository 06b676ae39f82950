"""apt, dnf and zypper: how each is asked for the same few things, and how its answers read."""

import re
from dataclasses import dataclass

from remediator.plan.actions import Argv


@dataclass(frozen=True)
class Manager:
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

    def removals(self, output: str) -> list[str]:
        """dnf prints a table, in which a row begins with one space. zypper prints only names."""
        listed = "\n".join(re.findall(self.removed, output, re.M))
        return re.findall(r"^ (\S+)", listed, re.M) if self.name == "dnf" else listed.split()


_APT = ("apt-get", "--yes", "-o", "DPkg::Lock::Timeout=5")
_APT_INSTALL = (*_APT, "-o", "DPkg::Options::=--force-confold", "install", "--no-install-recommends")
_DNF = ("dnf", "--assumeyes", "--setopt=exit_on_lock=True")
_ZYPPER = ("zypper", "--non-interactive")
_ZYPPER_INSTALL = (*_ZYPPER, "install", "--auto-agree-with-licenses", "--oldpackage")
_RPM = ("rpm", "--query", "--queryformat", "%{NAME} %{VERSION} installed\\n")

APT = Manager(
    "apt",
    refresh=(*_APT, "update"),
    install=(*_APT_INSTALL, "--allow-downgrades"),
    reinstall=(*_APT_INSTALL, "--reinstall", "--allow-change-held-packages"),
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
)
DNF = Manager(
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
    installed=_RPM,
    locked=r"^.*(already locked by|can't create transaction lock).*",
    removed=r"^Removing dependent packages:\n((?: .*\n)+)",
)
ZYPPER = Manager(
    "zypper",
    refresh=(*_ZYPPER, "refresh"),
    install=_ZYPPER_INSTALL,
    reinstall=(*_ZYPPER_INSTALL, "--force"),
    replacing=("--force-resolution",),
    download_only="--download-only",
    exact="{}={}",
    upstream="{}={}",
    offers=(*_ZYPPER, "--quiet", "search", "--details", "--match-exact"),
    offer=r"^[^|\n]*\| (?P<name>\S+) +\| package +\| (?P<version>\S+) +\| \S+ +\| (?!\(System Packages)",
    installed=_RPM,
    locked=r"^System management is locked.*",
    removed=r"^The following .* going to be REMOVED:\n((?: .*\n)+)",
    fine=(0, 100, 101, 102, 103, 106),  # these only inform
)
MANAGERS = {manager.name: manager for manager in (APT, DNF, ZYPPER)}
BY_FAMILY = {"debian": APT, "rhel": DNF, "suse": ZYPPER}
