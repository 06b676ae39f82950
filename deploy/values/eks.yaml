# For EKS with the Amazon Linux 2023 NVIDIA image, where NVIDIA's runtime is the default one.
#
# Images since early 2026 set the label below themselves. With an older one, add it to the node group's labels.
#
# What has run: these values on a real API server and kubelet, with a stand-in as the default runtime. EKS has not.

nodeSelector:
  nvidia.com/gpu.present: "true"

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
