"""The catalogue's rows for containerd, on its own or inside a Kubernetes distribution."""

from exporter.checks import conditions as on
from exporter.checks import containerd
from exporter.checks.rows import kinds, row
from exporter.checks.rows.row import MINUTE
from exporter.checks.rows.toolkit import TOOLKIT_MISSING
from exporter.checks.verdict import Check
from exporter.host import paths

CONTAINERD_DOWN = "containerd_down"
CONTAINERD_RUNTIME_MISSING = "containerd_runtime_missing"
CONTAINERD_TEMPLATE_BARE = "containerd_template_bare"
CONTAINERD_RESTART_PENDING = "containerd_restart_pending"

CONTAINERD_FAULTS = (CONTAINERD_RUNTIME_MISSING, CONTAINERD_TEMPLATE_BARE, CONTAINERD_RESTART_PENDING, CONTAINERD_DOWN)

ROWS: tuple[Check, ...] = (
    row.check(
        CONTAINERD_RUNTIME_MISSING,
        "containerd has no usable nvidia handler, or will have none after its next restart.",
        containerd.runtime_missing,
        applies=(on.GPU, on.CONTAINERD),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Add the handler without losing a setting, and restart containerd.",
        repairs=(kinds.RESTART_CONTAINERD, kinds.INSTALL_TOOLKIT, kinds.RESTART_TOOLKIT_POD),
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
        impact="deferrable",
        repair="Remove the template, and restart once.",
        repairs=(kinds.RESTART_CONTAINERD,),
        edits=(paths.CONTAINERD_CONFIG,),
        settles=False,
    ),
    row.check(
        CONTAINERD_RESTART_PENDING,
        "The NVIDIA runtime's config changed after containerd started.",
        containerd.restart_pending,
        applies=(on.GPU, on.CONTAINERD),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Restart the service.",
        repairs=(kinds.RESTART_CONTAINERD,),
        edits=(paths.CONTAINERD_CONFIG,),
    ),
    row.check(
        CONTAINERD_DOWN,
        "The containerd that should run this node's pods is stopped, or does not serve CRI.",
        containerd.down,
        applies=(on.GPU, on.CONTAINERD),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Restart the service, unless it was stopped on purpose or its config is at fault.",
        repairs=(kinds.RESTART_CONTAINERD,),
        depends_on=(CONTAINERD_RUNTIME_MISSING, CONTAINERD_TEMPLATE_BARE),
    ),
)
