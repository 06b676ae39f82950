"""The faults of Docker, Podman and CRI-O."""

from tests.host import engines
from tests.host.engines import CRIO_NVIDIA, HOOK, crio, docker, podman

FAULTS = {
    "docker_config_broken": (docker, lambda n: engines.daemon_json(n, {"default-runtime": "nvidia"})),
    "docker_down": (docker, lambda n: n.stop("docker.service")),
    "docker_restart_pending": (docker, lambda n: n.age(HOOK, 60)),
    "podman_cdi_unusable": (podman, lambda n: n.write("/etc/cdi/nvidia.yaml", engines.spec_with_groups())),
    "oci_hook_broken": (lambda n: (crio(n), engines.hook(n)), lambda n: n.write(engines.HOOK_FILE, "{")),
    "crio_runtime_missing": (crio, lambda n: n.remove(CRIO_NVIDIA)),
    "crio_down": (crio, lambda n: n.stop("crio.service")),
    "crio_restart_pending": (crio, lambda n: n.age(CRIO_NVIDIA, 60)),
}
