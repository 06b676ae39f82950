# For K3s and RKE2, with the driver and the container toolkit installed on the nodes. Under the GPU Operator, use its file.
#
# K3s does not label GPU nodes, so do it first: kubectl label node NODE nvidia.com/gpu.present=true
#
# What has run: these values on a real API server and kubelet, with a stand-in for the runtime. K3s and RKE2 have not.

runtimeClassName: nvidia

nodeSelector:
  nvidia.com/gpu.present: "true"

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
