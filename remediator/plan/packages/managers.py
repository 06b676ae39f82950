"""Lists the package managers, by name and by the family of systems that uses each."""

from remediator.plan.packages.apt import APT
from remediator.plan.packages.dnf import DNF
from remediator.plan.packages.interface import Manager
from remediator.plan.packages.zypper import ZYPPER

__all__ = ["APT", "BY_FAMILY", "DNF", "MANAGERS", "ZYPPER", "Manager"]

BY_FAMILY: dict[str, Manager] = {"debian": APT, "rhel": DNF, "suse": ZYPPER}
MANAGERS = {manager.name: manager for manager in BY_FAMILY.values()}
