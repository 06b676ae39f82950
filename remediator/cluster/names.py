"""The names that operators type. The chart and the docs repeat them."""

GROUP = "nvidia-gpu-exporter.io"
API_VERSION = f"{GROUP}/v1"
KIND = "GpuRepair"

# On a GpuRepair
NODE_LABEL = f"{GROUP}/node"
PLAN_LABEL = f"{GROUP}/plan"
APPROVE = f"{GROUP}/approve"
CANCEL = f"{GROUP}/cancel"
RELEASE = f"{GROUP}/release"
FINALIZER = f"{GROUP}/node-held"

# On a Node
REMEDIATE_LABEL = f"{GROUP}/remediate"
PAUSE_LABEL = f"{GROUP}/pause-gpu-clients"
HOLD = f"{GROUP}/hold"
TICKET = f"{GROUP}/last-ticket"
FENCE = f"{GROUP}/unhealthy"  # a taint
FENCE_TICKET = f"{GROUP}/last-fence"
HANDED_OVER = f"{GROUP}/handed-over"
CONDITION = "GpuRepair"
GIVEN_UP = "GpuUnrecoverable"  # a condition

# On any pod
DO_NOT_DISRUPT = f"{GROUP}/do-not-disrupt"

# The fleet's ConfigMap, and on it
FLEET = "gpu-repair-fleet"
PAUSED = f"{GROUP}/paused"

# On a validation pod
VALIDATES_LABEL = f"{GROUP}/validates"

# On the controller's pods
CONTROLLER_LABEL = f"{GROUP}/controller"
