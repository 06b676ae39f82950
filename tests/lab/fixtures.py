"""The lab as pytest fixtures."""

import os
from pathlib import Path

import pytest

from tests.lab.cache import unavailable
from tests.lab.cluster import Cluster
from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.lab.roots import SYSTEMD, debian_root

# Whichever test comes first pays for the downloads and builds.
_TIMEOUTS = {"slow": 3600, "vm": 3600, "lab": 900}


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in this same hook.
def pytest_collection_modifyitems(items):
    on_the_node = {item.path for item in items if "lab_node" in item.fixturenames}
    for item in items:
        # With --dist=loadgroup, one worker runs a file's tests in their order, and only one builds the shared node.
        item.add_marker(
            pytest.mark.xdist_group("node" if item.path in on_the_node else item.nodeid.partition(".py")[0])
        )
        for marker, seconds in _TIMEOUTS.items():
            if item.get_closest_marker(marker) and not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(seconds))


@pytest.fixture
def lab_host():
    """A bare Debian 12 with no init system and no network."""
    with Host(debian_root()) as host:
        yield host


@pytest.fixture
def booted_host():
    """Debian 12 under systemd, with no network."""
    with Host(debian_root(*SYSTEMD), systemd=True) as host:
        yield host


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """A cluster with no nodes, shared by the whole run: work in a namespace of your own."""
    with Cluster(tmp_path_factory.mktemp("control-plane")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def operator_cluster(control_plane):
    """`control_plane`, with the Prometheus Operator's resource definitions."""
    add_operators_crds(control_plane)
    return control_plane


def add_operators_crds(cluster):
    directory = os.environ.get("PROMETHEUS_CRDS")
    if not directory:
        pytest.skip("set PROMETHEUS_CRDS to a directory with the Prometheus Operator's CRDs")
    if not Path(directory).is_dir():
        unavailable(f"PROMETHEUS_CRDS names {directory}, which is no directory")
    cluster.kubectl("create", "--filename", directory)
    # kubectl fails, where it should wait, on a definition that has no conditions yet.
    wait_for("the CRDs", lambda: cluster.kubectl("wait", "--for=condition=Established", "crds", "--all"))


@pytest.fixture(scope="session")
def lab_node(tmp_path_factory):
    """A one-node cluster with a real kubelet, shared by the whole run: undo what you do to the node."""
    from tests.lab import node  # Late, so that a broken exporter fails its own tests and not the whole run.

    with node.running(tmp_path_factory.mktemp("node")) as running:
        yield running
