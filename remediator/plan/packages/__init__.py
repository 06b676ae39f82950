"""Plans the work of package managers.

Planners use the functions below and `repositories`, and never ask which manager a node has. What differs between
managers is declared in `interface`, and answered by one module each: `apt`, `dnf` and `zypper`.
"""

from remediator.plan.packages.interface import DriverRequest, Want, installed
from remediator.plan.packages.steps import downloads_first, install, manager, refresh, reinstall

__all__ = ["DriverRequest", "Want", "downloads_first", "install", "installed", "manager", "refresh", "reinstall"]
