import contextlib

import pytest

from tests.cluster.bed import Bed
from tests.cluster.memory.cluster import MemoryCluster
from tests.host.node import healthy
from tests.lab.cluster import Cluster
from tests.repair.simulated import Simulated


@pytest.fixture
def make_cluster(tmp_path_factory):
    """Make clusters in memory. The arguments are MemoryCluster's, after its directory."""
    with contextlib.ExitStack() as clusters:

        def make(*arguments, **options):
            return clusters.enter_context(MemoryCluster(tmp_path_factory.mktemp("cluster"), *arguments, **options))

        yield make


@pytest.fixture
def broken(make_cluster):
    """Make a cluster in which the nodes `on` have a fault. Their alerts are stored, and nothing is diagnosed yet."""

    def make(check, policy=None, on="a", incurable="", others="bc", **options):
        cluster = make_cluster(policy, nodes=on, bystanders=[name for name in others if name not in on], **options)
        for name in on:
            cluster.hosts[name].kill_agent()
            cluster.break_node(name, check, incurable=name in incurable)
        for name in on:
            cluster.hosts[name].start_agent()
        return cluster

    return make


@pytest.fixture(scope="package")
def installed(tmp_path_factory):
    """A control plane of its own, since the controller takes account of every node in a cluster."""
    with Cluster(tmp_path_factory.mktemp("remediator")) as cluster:
        yield Bed(cluster)


@pytest.fixture
def bed(installed):
    yield installed
    logs = installed.stop()
    print(logs)
    installed.clear()
    assert "Traceback" not in logs
    assert "is forbidden" not in logs, "the chart's RBAC lacks something"


@pytest.fixture
def join(bed, tmp_path):
    """Add a Node to the bed, and return the fixture tree that stands for its machine."""

    def join(name, fault=None, labels=None):
        tree = healthy(tmp_path / name)
        Simulated(tree)
        if fault:
            fault(tree)
        bed.add_node(name, labels)
        return tree

    return join
