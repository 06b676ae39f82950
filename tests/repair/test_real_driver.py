"""Debian's real NVIDIA packages, from its real archive. Only the GPU and the container toolkit are stand-ins."""

import json
import re

import pytest

from tests.lab.host import Host
from tests.lab.roots import debian_root
from tests.lab.tools import debian_mirror
from tests.repair.rig import LIB, SOURCES_FILE, Rig, standin

pytestmark = [pytest.mark.lab, pytest.mark.slow]


def test_install_into_a_bare_root_then_heal_a_deleted_library():
    with Host(debian_root("gpg", "gpg-agent"), online=True) as host:
        kernel = re.search(
            r"Depends: linux-headers-(\S+)", host.run("apt-cache", "depends", "linux-headers-amd64").stdout
        )
        rig = Rig(host, kernel=kernel[1])
        rig.publish_toolkit("1.17.8")
        host.write(SOURCES_FILE, f"{host.read(SOURCES_FILE)}debian_mirrors: [{debian_mirror()}]\n")
        rig.put({"/usr/local/bin/nvidia-smi": standin("nvidia-smi"), "/usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n"})
        rig.shell("sed -i 's/ main .*/ main/' /etc/apt/sources.list; rm -r /var/lib/apt/lists/*")

        print(rig.remediator("install", "--yes", "--sources", SOURCES_FILE, timeout=3000))

        version = host.run("modinfo", "-k", rig.kernel, "-F", "version", "nvidia-current").stdout.strip()
        assert version.startswith("535.")
        assert f"{version}, {rig.kernel}, x86_64: installed" in host.run("dkms", "status").stdout
        library = f"{LIB}/nvidia/current/libnvidia-ml.so.{version}"
        host.run("rm", library)
        assert host.run("/usr/bin/nvidia-smi", "-L", check=False).returncode == 12  # the real one: no library
        assert "driver_files_missing" in failures_on_the_node_and_in_its_bundle(host, "/tmp/broken.tar.gz")

        print(rig.remediator("apply", "--yes"))

        assert host.run("/usr/bin/nvidia-smi", "-L", check=False).returncode == 17  # it loads, and finds no real device
        assert host.run("dpkg", "--verify", "libnvidia-ml1").stdout.count(library) == 0
        assert "Nothing to do." in rig.remediator("apply")
        assert failures_on_the_node_and_in_its_bundle(host, "/tmp/repaired.tar.gz") == []


def failures_on_the_node_and_in_its_bundle(host, path):
    def answers(*flags):
        commands = (("nvidia-gpu-exporter", "doctor"), ("nvidia-gpu-remediator", "plan"))
        diagnosis, plan = (json.loads(host.run(*each, "--json", *flags, check=False).stdout) for each in commands)
        return diagnosis["checks"], plan | {"hash": ""}

    host.run("nvidia-gpu-exporter", "bundle", path)
    checks, plan = answers()
    assert answers("--bundle", path) == (checks, plan)
    return [check["name"] for check in checks if check["status"] == "fail"]
