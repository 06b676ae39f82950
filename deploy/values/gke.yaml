# For GKE Standard with the driver that GKE installs. Autopilot allows neither pod.
#
# GKE has no NVIDIA runtime, and gives GPUs only to pods that reserve them. So the gpu pod mounts the driver itself, and is
# privileged in order to open the devices.
#
# What has run: these values on a real API server and kubelet, with a stand-in library at GKE's path. GKE has not.

securityContext:
  privileged: true

volumes:
  - {name: nvidia-driver, hostPath: {path: /home/kubernetes/bin/nvidia}}
volumeMounts:
  - {name: nvidia-driver, mountPath: /usr/local/nvidia, readOnly: true}
extraEnv:
  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
  - {name: PATH, value: "/opt/nvidia-gpu-exporter/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/nvidia/bin"}

# On a new node, the pod can start before GKE has installed the driver.
waitForGpu:
  enabled: true

affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: cloud.google.com/gke-accelerator, operator: Exists}

tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
