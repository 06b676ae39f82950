"""The catalogue's rows for the GPU Operator and the device plugin."""

from exporter.checks import conditions as on
from exporter.checks import operator
from exporter.checks.rows import row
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
        repair="None. It names the stage, and the reason from that pod's log.",
        repairs=row.NO_REPAIR,
    ),
    row.check(
        DEVICE_PLUGIN_UNREGISTERED,
        "The device plugin runs on this node, but offers the kubelet no GPU.",
        operator.plugin_unregistered,
        applies=(on.GPU, on.KUBELET, on.LOADED),
        alert_after=15 * MINUTE,
        severity="critical",
        repair="None. It gives the reason from the plugin's log.",
        repairs=row.NO_REPAIR,
    ),
)
