# For nodes under NVIDIA's GPU Operator with cdi.nriPluginEnabled=true, which provides no RuntimeClass.
#
# The NRI plugin gives GPUs only to pods in the Operator's own namespace. Install this chart there, or name its namespace
# in the variable NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES under the Operator's toolkit.env, which needs toolkit 1.20.
#
# What has run: these values on a real API server, and on a kubelet without the plugin, where the pod says that it has no
# GPU. The annotation follows the Operator's and the plugin's source. Neither of them has run.

podAnnotations:
  nvidia.cdi.k8s.io/container.exporter: management.nvidia.com/gpu=all

# After a boot or a driver upgrade, the pod can start before the plugin does.
waitForGpu:
  enabled: true

nodeSelector:
  nvidia.com/gpu.present: "true"
  # With this, the Operator waits for the gpu pod to end before it upgrades the driver or changes MIG.
  # Operators before 26.7 do not set the label, so no pod would start. There, remove this line.
  nvidia.com/gpu.deploy.client: "true"

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
