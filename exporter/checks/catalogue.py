"""Every check and every kind of repair, once. The rows themselves are in `rows/`, by subject.

The metrics, `doctor` and the planner read these rows. `make generate` writes the alert rules, the chart's values and
the tables in the docs from them. docs/architecture.md has the recipe for adding a row.
"""

# ruff: noqa: F403 (the star imports offer each check's name as a constant, such as catalogue.CDI_STALE)
from exporter.checks import rows
from exporter.checks.rows.boot import *
from exporter.checks.rows.containerd import *
from exporter.checks.rows.driver import *
from exporter.checks.rows.engines import *
from exporter.checks.rows.fabric import *
from exporter.checks.rows.gpu_health import *
from exporter.checks.rows.gpus import *
from exporter.checks.rows.health import *
from exporter.checks.rows.owners import *
from exporter.checks.rows.toolkit import *

SUBJECTS = {  # `doctor` gives each one line
    "Driver": (*rows.driver.ROWS, *rows.boot.ROWS),
    "Containers": (*rows.toolkit.ROWS, *rows.containerd.ROWS, *rows.engines.ROWS),
    "Kubernetes": rows.owners.ROWS,
    "GPU health": (*rows.fabric.ROWS, *rows.gpus.ROWS, *rows.gpu_health.ROWS),
    "Network": rows.health.NETWORK_ROWS,
    "PCIe": rows.health.PCIE_ROWS,
    "Host": rows.health.HOST_ROWS,
    "Fans and power": rows.health.BMC_ROWS,
}
CHECKS = tuple(check for checks in SUBJECTS.values() for check in checks)
BY_NAME = {check.name: check for check in CHECKS}
# These report on the hardware, and say nothing about whether a repair worked or the software stack is whole.
HARDWARE_CHECKS = frozenset((*rows.gpu_health.GPU_HEALTH_CHECKS, *rows.health.HEALTH_CHECKS))
CHECKS_WITH_ALERTS = tuple(check for check in CHECKS if check.name not in rows.gpu_health.DRIVER_ONLY_CHECKS)
REPAIR_KINDS = {kind.name: kind for check in CHECKS for kind in check.repairs}
