"""What is done, and what is refused, for a containerd that is down, ignores its config or belongs to someone else."""

import tomllib
from dataclasses import replace

import pytest

from exporter.host.facts import Owners
from exporter.host.system import OPERATOR
from remediator.plan.actions import Restart, Write
from tests.host.faults.containerd import UNIT, enable
from tests.host.node import case
from tests.host.test_pod_runtime import (
    CONFIG,
    CRI_OFF,
    DOWN,
    MISSING,
    PENDING,
    WIPED,
    answering,
    kubelet,
    leave_the_operators_toolkit,
)
from tests.repair import faults, simulated

DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
V2, V3 = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
ONLY_NVIDIA, MAIN = case("containerd/k3s-no-base/config.toml.tmpl"), case("containerd/dropin/config.toml")


def plan(node, *checks, owner=None, **expected):
    engine = simulated.engine(node, **expected)
    facts = engine.look()
    return engine.planner_for(facts if owner is None else replace(facts, owners=Owners("", owner)))(checks)


def written(made):
    return {step.action.path: step.action.text for step in made.steps if isinstance(step.action, Write)}


def runtimes(text, key=V2):
    return tomllib.loads(text)["plugins"][key]["containerd"]["runtimes"]


def test_a_containerd_that_failed_is_restarted_and_one_that_was_stopped_is_not(node):
    enable(node)
    node.stop(UNIT)
    assert "stopped on purpose" in plan(node).refused
    engine = simulated.engine(node)
    engine.machine.set(units={UNIT: "failed"})
    assert simulated.repair(engine, DOWN).state == "succeeded"
    assert engine.machine.is_active(UNIT)


def test_a_stopped_containerd_gets_its_handler_and_stays_stopped(node):
    enable(node)
    node.stop(UNIT)
    faults.wiped_handler(node)
    engine = simulated.engine(node)
    assert simulated.repair(engine).state == "succeeded"
    assert not engine.machine.is_active(UNIT)


def test_a_disabled_cri_plugin_is_a_persons_job(node):
    kubelet(node)
    node.containerd(CRI_OFF)
    assert "out of disabled_plugins" in plan(node).refused


def test_runc_is_given_back_only_if_the_drop_in_discards_no_setting(node):
    node.containerd(faults.BARE)
    node.write(DROP_IN, ONLY_NVIDIA, age=7200)
    assert runtimes(written(plan(node))[DROP_IN])["runc"]["options"] == {"SystemdCgroup": True}
    node.containerd(MAIN)
    assert f"discards the CRI settings of {CONFIG}" in plan(node).refused


@pytest.mark.parametrize("main", ["version = 3\n", 'version = 3\nimports = ["conf.d/*.toml"]\n'])
def test_the_handler_goes_where_containerd_reads_it(node, main):
    node.containerd(main + faults.UNWIRED.removeprefix("version = 3\n"), "2.2.7")
    node.write(DROP_IN, ONLY_NVIDIA, age=7200)
    files = written(plan(node))
    assert (list(files), list(runtimes(files[CONFIG], V3))) == ([CONFIG], ["runc", "nvidia"])


def test_the_handler_takes_the_name_that_pods_ask_for(node):
    assert list(runtimes(written(plan(node, runtime_class="gpu"))[CONFIG])) == ["runc", "nvidia", "gpu"]
    node.rancher()
    assert "pods ask for gpu" in plan(node, runtime_class="gpu").refused


def test_a_restart_is_planned_only_if_it_can_change_the_answer(node):
    with answering(node, {"runc": ""}):
        for check in (MISSING, PENDING):
            assert [type(step.action) for step in plan(node, check).steps] == [Restart]
        node.start(UNIT, ago=-60)
        assert "A restart would change nothing" in plan(node).refused


def test_an_owner_stops_the_repair(node):
    node.containerd(WIPED)
    faults.no_toolkit(node)
    node.write("/run/nvidia/toolkit/toolkit.pid", "4000\n")
    assert f"belongs to {OPERATOR}" in plan(node, MISSING, owner=OPERATOR).refused


def test_a_leftover_toolkit_is_not_removed(node):
    leave_the_operators_toolkit(node)
    assert "remove /usr/local/nvidia/toolkit" in plan(node, MISSING, owner="").refused


def test_microk8s_is_not_edited(node):
    node.write("/var/snap/microk8s/current/args/containerd.toml", WIPED)
    node.start("snap.microk8s.daemon-containerd.service")
    assert "containerd-template.toml" in plan(node).refused


def test_a_bare_template_is_removed_from_a_moved_data_dir(node):
    node.remove(node.rancher())
    node.write("/etc/rancher/k3s/config.yaml", "data-dir: /data\n")
    node.write("/data/agent/etc/containerd/config.toml", faults.BARE)
    node.write("/data/agent/etc/containerd/config.toml.tmpl", faults.BARE)
    assert plan(node).steps[0].action.path == "/data/agent/etc/containerd/config.toml.tmpl"
