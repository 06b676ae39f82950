"""The catalogue's rows for the GPU Operator and the device plugin."""

from exporter.checks import conditions as on
from exporter.checks import device_plugin, operator
from exporter.checks.rows import kinds, row
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check

OPERATOR_STUCK = "operator_stuck"
DEVICE_PLUGIN_UNREGISTERED = "device_plugin_unregistered"

POD_FAULTS = (OPERATOR_STUCK, DEVICE_PLUGIN_UNREGISTERED)  # these pods may stay paused until a repair has ended

ROWS: tuple[Check, ...] = (
    row.check(
        OPERATOR_STUCK,
        "The GPU Operator does not get past its driver, toolkit, CUDA or plugin validation.",
        operator.stuck,
        applies=(on.GPU, on.OPERATOR),
        alert_after=15 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="On Kubernetes, restart the pod that is stuck, once, unless its log shows that this would not help.",
        repairs=(
            kinds.RESTART_VALIDATOR,
            kinds.RESTART_DEVICE_PLUGIN,
            kinds.RESTART_TOOLKIT_POD,
            kinds.RESTART_DRIVER_POD,
        ),
    ),
    row.check(
        DEVICE_PLUGIN_UNREGISTERED,
        "The device plugin runs on this node, but offers the kubelet no GPU, or withholds one that no check faults.",
        device_plugin.unregistered,
        applies=(on.GPU, on.KUBELET, on.LOADED),
        alert_after=15 * MINUTE,
        severity="critical",
        repair="On Kubernetes, restart it once, and only if every GPU check passes.",
        repairs=(kinds.RESTART_DEVICE_PLUGIN,),
    ),
)
