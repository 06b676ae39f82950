# For AKS GPU node pools with the driver that AKS installs, where NVIDIA's runtime is the default one.
#
# What has run: these values on a real API server and kubelet, with a stand-in as the default runtime. AKS has not.

nodeSelector:
  kubernetes.azure.com/accelerator: nvidia

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: sku, value: gpu, effect: NoSchedule}
  - {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
