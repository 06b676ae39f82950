"""The host with NVIDIA's real toolkit gives a container its GPUs when it is asked to, and only then."""

import pytest

from tests.lab import real_toolkit
from tests.lab.real_toolkit import sees_gpus

pytestmark = pytest.mark.slow

ALL = "--env=NVIDIA_VISIBLE_DEVICES=all"


def test_each_runtime_starts_a_container_that_sees_the_gpus():
    with real_toolkit.running("containerd", "docker", "podman") as rig:
        assert not sees_gpus(rig.docker(ALL))
        rig.shell("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
        rig.shell("nvidia-ctk runtime configure --runtime=docker; systemctl restart docker")

        for done in (
            rig.ctr("--runc-binary=/usr/bin/nvidia-container-runtime", ALL),
            rig.docker("--runtime=nvidia", ALL),
            rig.podman("--device=nvidia.com/gpu=all"),
        ):
            assert sees_gpus(done), done.stdout + done.stderr
