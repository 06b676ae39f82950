"""The catalogue's rows for Fabric Manager and the NVLink fabric."""

from exporter.checks import conditions as on
from exporter.checks import fabric
from exporter.checks.rows import kinds, row
from exporter.checks.rows.driver import DRIVER_FAULTS
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check
from exporter.host import paths

FABRIC_MANAGER_MISSING = "fabric_manager_missing"
FABRIC_MANAGER_MISMATCH = "fabric_manager_mismatch"
FABRIC_MANAGER_DOWN = "fabric_manager_down"
FABRIC_NOT_READY = "fabric_not_ready"

FABRIC_FAULTS = (FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH, FABRIC_MANAGER_DOWN, FABRIC_NOT_READY)

_FABRIC = (on.GPU, on.VISIBLE_FABRIC_MANAGER, on.FABRIC, on.DRIVER_POD_AT_REST)

ROWS: tuple[Check, ...] = (
    row.check(
        FABRIC_MANAGER_MISSING,
        "An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm.",
        fabric.manager_missing,
        applies=_FABRIC,
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Install it at the driver's exact version, and start it.",
        repairs=(kinds.START_FABRIC_MANAGER,),
        depends_on=DRIVER_FAULTS,
        edits=(paths.IB_UMAD, paths.UDEV_RULE),
    ),
    row.check(
        FABRIC_MANAGER_MISMATCH,
        "Fabric Manager's version differs from the driver's.",
        fabric.manager_mismatch,
        applies=_FABRIC,
        alert_after=5 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Install it at the driver's exact version, and start it.",
        repairs=(kinds.START_FABRIC_MANAGER,),
        depends_on=DRIVER_FAULTS,
        edits=(paths.IB_UMAD, paths.UDEV_RULE),
    ),
    row.check(
        FABRIC_MANAGER_DOWN,
        "Fabric Manager is installed, but not running.",
        fabric.manager_down,
        applies=(*_FABRIC, on.LOADED),
        alert_after=5 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Start it.",
        repairs=(kinds.START_FABRIC_MANAGER, kinds.RESTART_DRIVER_POD),
        depends_on=(*DRIVER_FAULTS, FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH),
        edits=(paths.IB_UMAD,),
    ),
    row.check(
        FABRIC_NOT_READY,
        "A GPU's fabric is not both Completed and Success.",
        fabric.not_ready,
        applies=(on.GPU, on.LOADED, on.DRIVER_POD_AT_REST),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Restart Fabric Manager once; then it is a person's job.",
        repairs=(kinds.START_FABRIC_MANAGER, kinds.RESTART_DRIVER_POD),
        depends_on=(FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH),
        edits=(paths.IB_UMAD,),
    ),
)
