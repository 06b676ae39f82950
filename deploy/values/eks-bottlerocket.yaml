# For EKS with Bottlerocket's NVIDIA variants. Add the label below to the node group's labels.
#
# Bottlerocket ignores NVIDIA_VISIBLE_DEVICES unless the container may have CAP_SYS_ADMIN. The exporter does not use the
# capability, and as the image's unprivileged user it does not hold it either.
#
# What has run: these values on a real API server and kubelet, with a stand-in as the default runtime. Bottlerocket has
# not; the need for the capability comes from its maintainers' answers about dcgm-exporter.

securityContext:
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [SYS_ADMIN]
  seccompProfile:
    type: RuntimeDefault

nodeSelector:
  nvidia.com/gpu.present: "true"

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
