"""The catalogue's rows for containerd, on its own or inside K3s and RKE2."""

from exporter.checks import conditions as on
from exporter.checks import containerd
from exporter.checks.rows import kinds, row
from exporter.checks.rows.row import MINUTE
from exporter.checks.rows.toolkit import TOOLKIT_MISSING
from exporter.checks.verdict import Check
from exporter.host import paths

CONTAINERD_RUNTIME_MISSING = "containerd_runtime_missing"
CONTAINERD_TEMPLATE_BARE = "containerd_template_bare"
CONTAINERD_RESTART_PENDING = "containerd_restart_pending"

CONTAINERD_FAULTS = (CONTAINERD_RUNTIME_MISSING, CONTAINERD_TEMPLATE_BARE, CONTAINERD_RESTART_PENDING)

_TOOLKIT = (on.GPU, on.OWN_TOOLKIT)

ROWS: tuple[Check, ...] = (
    row.check(
        CONTAINERD_RUNTIME_MISSING,
        "containerd's config has no usable nvidia handler.",
        containerd.runtime_missing,
        applies=(*_TOOLKIT, on.CONTAINERD),
        alert_after=10 * MINUTE,
        severity="critical",
        repair="Add the handler without losing a setting, and restart containerd.",
        repairs=(kinds.RESTART_CONTAINERD, kinds.INSTALL_TOOLKIT),
        depends_on=(TOOLKIT_MISSING,),
        edits=(paths.CONTAINERD_CONFIG, *row.PACKAGE_FILES),
    ),
    row.check(
        CONTAINERD_TEMPLATE_BARE,
        "K3s or RKE2 has, or still runs on, a two-line template in place of its containerd config.",
        containerd.template_bare,
        applies=(on.GPU, on.RANCHER),
        alert_after=10 * MINUTE,
        severity="critical",
        repair="Remove the template, and restart once.",
        repairs=(kinds.RESTART_CONTAINERD,),
        edits=(paths.CONTAINERD_CONFIG,),
        settles=False,
    ),
    row.check(
        CONTAINERD_RESTART_PENDING,
        "The NVIDIA runtime's config changed after containerd started.",
        containerd.restart_pending,
        applies=(*_TOOLKIT, on.CONTAINERD),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Restart the service.",
        repairs=(kinds.RESTART_CONTAINERD,),
        depends_on=(CONTAINERD_RUNTIME_MISSING,),
        edits=(paths.CONTAINERD_CONFIG,),
    ),
)
