"""A fault of the network only alerts, unless the policy asks for a fence. Even then it earns no repair."""

from remediator.cluster.policy import Fence, Policy
from tests.host.server import Server

DOWN = "rdma_port_down"


def test_a_switch_that_takes_every_port_down_fences_no_more_nodes_than_the_cap(make_cluster):
    cluster = make_cluster(Policy(automatic=True), nodes="abc")
    servers = {name: Server(host.tree) for name, host in cluster.hosts.items()}
    for server in servers.values():
        server.nic("mlx5_0", "0000:c1:00.0")
        server.down("mlx5_0")
    assert (cluster.alert("a", DOWN), cluster.settle().fenced()) == ("no_repair", [])

    cluster.set_policy(Policy(automatic=True, fence=Fence(extra_checks=frozenset({DOWN}))))
    fenced = cluster.track(lambda: len(cluster.fenced()))
    for name in servers:
        cluster.alert(name, DOWN)
    assert (len(cluster.settle().fenced()), max(fenced)) == (1, 1)
    assert (cluster.cordoned(), [cluster.ran(name) for name in servers]) == ([], [[], [], []])

    for server in servers.values():
        server.files(server.ports["mlx5_0"], state="4: ACTIVE", phys_state="5: LinkUp")
    assert cluster.wait(minutes=1).fenced() == []
