"""The faults of the GPU Operator's pods and the device plugin."""


def toolkit_cannot_reach_containerd(node):
    node.validated("driver", host_driver=True)
    line = 'level=error msg="error running nvidia-toolkit: unable to dial: connect: no such file or directory"'
    node.pod("nvidia-container-toolkit-daemonset", "nvidia-container-toolkit-ctr", line)


def plugin_on_runc(node):
    node.remove("/var/lib/kubelet/device-plugins/nvidia-gpu.sock")
    node.pod("nvidia-device-plugin-daemonset", "nvidia-device-plugin", "Incompatible strategy detected auto")


FAULTS = {
    "operator_stuck": (lambda n: n.operator(host_driver=True), toolkit_cannot_reach_containerd),
    "device_plugin_unregistered": (lambda n: n.device_plugin(), plugin_on_runc),
}
