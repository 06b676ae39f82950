# For nodes under NVIDIA's GPU Operator, in its default mode, which provides the RuntimeClass `nvidia`.
#
# What has run: these values on a real API server and kubelet, with a stand-in for the runtime and with the labels set as
# the Operator's source sets them. The Operator itself has not.

runtimeClassName: nvidia

nodeSelector:
  nvidia.com/gpu.present: "true"
  # With this, the Operator waits for the gpu pod to end before it upgrades the driver or changes MIG.
  # Operators before 26.7 do not set the label, so no pod would start. There, remove this line.
  nvidia.com/gpu.deploy.client: "true"

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
