"""The repairs of Docker, Podman and CRI-O, on a fixture node whose daemons answer on real sockets."""

import json
import tomllib

import pytest

from exporter.host import gather, paths
from exporter.host.engine_files import PODMAN_DROP_IN
from remediator.execute.engine import Engine
from remediator.plan.case import RepairOptions
from remediator.plan.provision import labels
from tests.host import cri_server, docker_server, engines
from tests.host.docker_server import PASSWORD
from tests.host.engines import CRIO_NVIDIA, DAEMON_JSON, HOOK, HOOK_FILE, RUNTIME, TOOLKIT_CONFIG, daemon_json
from tests.host.node import case
from tests.repair import faults, simulated

SITE = {"proxies": {"http-proxy": f"http://builds:{PASSWORD}@proxy.example:3128"}, "labels": ["owner=équipe"]}
GONE = {"runtimes": {"nvidia": {"path": "/opt/gone", "runtimeArgs": ["--debug"]}}}
RELOAD = "systemctl kill --kill-who=main --signal=HUP docker.service"


class Daemons(simulated.Simulated):
    """Docker and CRI-O read their files when they start, and Docker again at a SIGHUP unless it is `deaf`."""

    DEFAULTS = (*simulated.Simulated.DEFAULTS, ("docker", {}), ("crio", ["crun"]), ("deaf", False))

    def docker_info(self):
        settings = self.get("docker")
        nvidia = (settings.get("runtimes") or {}).get("nvidia", {}).get("path", "")
        default, keeps = settings.get("default-runtime", "runc"), settings.get("live-restore", False)
        return docker_server.info(nvidia, DefaultRuntime=default, LiveRestoreEnabled=keeps)

    def read_daemon_json(self):
        file = self.node.at(DAEMON_JSON)
        self.set(docker=json.loads(file.read_bytes()) if file.exists() else {})

    def _systemctl(self, verb, *words):
        if verb == "kill" and not self.get("deaf"):
            self.read_daemon_json()
        return super()._systemctl(verb, *words)

    def _start(self, unit):
        super()._start(unit)
        if unit == "docker.service":
            self.read_daemon_json()
        if unit == "crio.service" and self.node.at(CRIO_NVIDIA).exists() and not self.get("deaf"):
            self.set(crio=["crun", "nvidia"])

    def _dockerd(self, *_):
        pass

    def _nvidia_ctk(self, group, verb, option, *flags):
        super()._nvidia_ctk(group, verb, option)
        if group == "cdi" and not flags and self.node.at("/simulated/adds-groups").exists():
            self.node.write(option.removeprefix("--output="), engines.spec_with_groups())


def engine(node, **options):
    return Engine(gather.Settings(node.path), RepairOptions(**options), machine=Daemons(node))


def install(node, **options):
    repairer = engine(node, **options)
    repairer.start_install(repairer.plan_install().hash)
    return simulated.finish(repairer)


@pytest.fixture
def docker(node):
    engines.docker(node)
    machine = Daemons(node)
    with docker_server.serving(node, machine.docker_info):
        yield machine


@pytest.fixture
def crio(node):
    engines.crio(node, handler="")
    machine = Daemons(node)
    with cri_server.serving(node.at("/run/crio/crio.sock"), engines.crio_methods(lambda: machine.get("crio"))):
        yield machine


def test_dockers_runtime_is_corrected_by_a_reload_and_no_setting_is_lost(node, docker):
    before = "\ufeff" + json.dumps(SITE | GONE, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
    daemon_json(node, before)
    docker.read_daemon_json()
    plan = engine(node).plan()
    assert (plan.repairs, plan.disruption) == (("docker",), "runtime_restart")
    assert PASSWORD not in json.dumps(plan.as_json())
    assert simulated.repair(engine(node)).state == "succeeded"
    assert node.at(DAEMON_JSON).read_bytes().decode() == before.replace("/opt/gone", RUNTIME)
    assert not any("restart" in line and "docker" in line for line in docker.commands)


def test_a_reload_that_the_daemon_ignores_is_rolled_back(node, docker):
    daemon_json(node, SITE | {"default-runtime": "nvidia"})
    before = node.at(DAEMON_JSON).read_text()
    docker.set(deaf=True)
    run = simulated.repair(engine(node))
    assert "the running Docker has no runtime nvidia" in run.message
    assert "The change was rolled back" in run.message
    assert node.at(DAEMON_JSON).read_text() == before
    assert docker.commands.count(RELOAD) == 2


def test_a_reload_that_has_failed_is_followed_by_a_restart(node, docker):
    daemon_json(node, engines.NVIDIA)
    docker.set(deaf=True)
    assert simulated.repair(engine(node)).state == "failed"
    run = simulated.repair(engine(node))
    assert (run.state, run.repairs) == ("succeeded", ("docker_restart",))


def test_dockerd_has_the_last_word_on_its_config_and_is_not_quoted(node, docker):
    daemon_json(node, GONE)
    docker.set(fails={"dockerd --validate": [1, PASSWORD]})
    run = simulated.repair(engine(node), "docker_config_broken")
    assert "does not accept its config" in run.message
    assert PASSWORD not in run.message
    assert RELOAD not in docker.commands
    assert json.loads(node.at(DAEMON_JSON).read_text()) == GONE


@pytest.mark.parametrize(
    ("running", "on_disk", "installed", "disruption"),
    [
        (True, True, "26.1.6", "runtime_restart"),
        (False, True, "26.1.5", "drain"),
        (True, False, "26.1.5", "drain"),
        (True, True, "28.0.1", "drain"),
    ],
)
def test_a_restart_is_a_drain_unless_live_restore_will_work(node, docker, running, on_disk, installed, disruption):
    engines.docker(node, {"live-restore": on_disk}, installed)
    docker.set(docker={"live-restore": running})
    node.age(HOOK, 60)
    assert engine(node).plan().disruption == disruption


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda docker: docker.set(docker={}), "live-restore is no longer on"),
        (lambda docker: docker.set(units={"docker.service": "inactive"}), "stopped after the plan"),
    ],
)
def test_a_restart_looks_again_at_what_its_plan_relied_on(node, docker, change, reason):
    daemon_json(node, {"live-restore": True})
    docker.read_daemon_json()
    node.age(HOOK, 60)
    repairer = engine(node)
    plan = repairer.plan()
    repairer.start((), plan.hash, plan.disruption)
    change(docker)
    assert reason in repairer.advance().message
    assert not any(line.startswith("systemctl restart") for line in docker.commands)


def test_a_docker_that_has_failed_is_started_once_and_one_that_was_stopped_is_left(node, docker):
    node.stop("docker.service")
    assert "stopped on purpose" in engine(node).plan().refused
    docker.set(units={"docker.service": "failed"}, fails={"systemctl start": [1, ""]})
    assert simulated.repair(engine(node)).state == "failed"
    assert "did not come up when the last repair started it" in engine(node).plan().refused


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        ('{"default-runtime": "nvidia", "log-opts": {}, "log-opts": {}}', "", "a key stands twice"),
        ('{"default-runtime": "nvidia"}', "--add-runtime=neuron=/bin/neuron", "--add-runtime=nvidia="),
        ('{"default-runtime": "crun"}', "", "Correct that by hand"),
    ],
)
def test_what_only_a_person_can_correct_is_refused(node, docker, text, flags, reason):
    daemon_json(node, text)
    node.write("/etc/default/docker", f"DOCKER_OPTS={flags}\n")
    assert reason in engine(node).plan().refused


def test_a_runtime_that_only_the_running_daemon_has_is_not_taken_away(node, docker):
    docker.set(docker=engines.NVIDIA)
    assert "no longer defines" in engine(node).plan(["docker_restart_pending"]).refused


def test_install_leaves_the_systems_docker_alone_beside_a_snap(node, docker):
    node.stop("docker.service")
    node.start("snap.docker.dockerd.service")
    assert engine(node, runtime="docker").plan_install().steps == ()


def test_an_owner_stops_the_repair_but_not_the_diagnosis(node, docker):
    daemon_json(node, GONE)
    node.write("/home/kubernetes/bin/nvidia/lib64/libcuda.so.1")
    plan = engine(node).plan(["docker_config_broken"])
    assert plan.checks == ("docker_config_broken",)
    assert "GKE" in plan.refused


def test_pods_on_docker_get_the_runtime_as_the_default(node, docker):
    node.start("kubelet.service")
    node.start("cri-docker.service")
    assert simulated.repair(engine(node), "docker_config_broken").state == "succeeded"
    assert docker.get("docker")["default-runtime"] == "nvidia"


def test_install_restarts_a_docker_that_had_no_toolkit_and_labels_only_a_kubernetes_node(node, docker):
    faults.no_toolkit(node)
    node.remove(HOOK)
    assert engine(node).plan_install().repairs == ("toolkit", "docker_restart", "probe")
    node.write("/usr/bin/kubelet")
    assert labels.PATH in json.dumps(engine(node).plan_install().as_json())


def test_install_registers_dockers_runtime_only_if_docker_is_named(node, docker):
    assert engine(node).plan_install().steps == ()
    assert install(node, runtime="docker").state == "succeeded"
    assert docker.get("docker") == {"runtimes": {"nvidia": {"path": RUNTIME}}}
    assert engine(node, runtime="docker").plan_install().steps == ()


def test_install_serves_each_runtime_or_only_the_one_that_is_named(node, crio):
    engines.docker(node, GONE)
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    node.write(CRIO_NVIDIA, engines.CRIO_HANDLER)
    for runtime, kinds in {"auto": {"crio", "docker_restart"}, "crio": {"crio"}, "none": set()}.items():
        assert set(engine(node, runtime=runtime).plan_install().repairs) - {"labels", "probe", "docker"} == kinds
    assert "this node runs crio" in engine(node, runtime="k3s").plan_install().refused


@pytest.mark.parametrize(("runtime", "path"), [("docker", DAEMON_JSON), ("crio", CRIO_NVIDIA)])
def test_an_image_gets_the_config_and_nothing_is_started(node, runtime, path):
    if runtime == "docker":
        engines.docker(node)
    else:
        engines.crio(node, handler="")
    plan = engine(node, runtime=runtime, stage="bake", vendor="nvidia").plan_install()
    assert path in [step.as_json().get("write") for step in plan.steps]
    assert not any("systemctl" in step.as_json().get("argv", ()) for step in plan.steps)


def test_an_old_podman_gets_a_spec_without_groups_and_keeps_it(node):
    engines.podman(node)
    node.toolkit("1.19.1")
    node.write("/simulated/adds-groups")
    node.write("/etc/cdi/nvidia.yaml", engines.spec_with_groups())
    assert simulated.repair(engine(node)).message == "Repaired and verified: podman_cdi_unusable."
    faults.stale_cdi(node)
    assert simulated.repair(engine(node)).message == "Repaired and verified: cdi_stale."


def test_install_for_an_old_podman_copes_with_whichever_toolkit_it_gets(node):
    engines.podman(node)
    faults.no_toolkit(node)
    node.remove("/etc/cdi")
    node.write("/simulated/adds-groups")
    assert install(node).state == "succeeded"
    assert node.noise() == {}
    assert "no-additional-gids" in node.at(paths.CDI_REFRESH_SETTINGS).read_text()
    assert not node.at("/etc/kubernetes").exists()


def test_podman_is_told_where_the_spec_is(node):
    engines.podman(node, "5.5.1")
    node.remove("/etc/cdi")
    node.write("/run/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    assert simulated.repair(engine(node), "podman_cdi_unusable").state == "succeeded"
    assert tomllib.loads(node.at(PODMAN_DROP_IN).read_text())["engine"]["cdi_spec_dirs"] == ["/etc/cdi", "/var/run/cdi"]


def test_a_hook_that_containers_rely_on_is_corrected_and_never_removed(node, crio):
    engines.hook(node, "/usr/bin/nvidia-container-toolkit")
    assert simulated.repair(engine(node)).state == "succeeded"
    assert json.loads(node.at(HOOK_FILE).read_text())["hook"]["path"] == HOOK
    node.write(HOOK_FILE, "{")
    assert "Nothing else gives containers their GPUs" in engine(node).plan().refused


def test_crio_gets_a_handler_that_finds_conmon_and_crun(node, crio):
    node.remove("/usr/bin/runc")
    node.write(TOOLKIT_CONFIG, '# ours\n[nvidia-container-runtime]\nruntimes = ["runc", "crun"]\n')
    assert simulated.repair(engine(node), "crio_runtime_missing").state == "succeeded"
    assert tomllib.loads(node.at(CRIO_NVIDIA).read_text())["crio"]["runtime"]["runtimes"]["nvidia"] == {
        "runtime_type": "oci",
        "runtime_path": RUNTIME,
        "runtime_root": "/run/crun",
        "monitor_path": "/usr/libexec/crio/conmon",
    }
    assert '["/usr/libexec/crio/crun", "runc", "crun"]' in node.at(TOOLKIT_CONFIG).read_text()


def test_a_handler_that_crio_does_not_take_up_is_rolled_back(node, crio):
    crio.set(deaf=True)
    run = simulated.repair(engine(node))
    assert "the running CRI-O has no handler nvidia" in run.message
    assert "rolled back, and crio.service is active" in run.message
    assert not node.at(CRIO_NVIDIA).exists()


def test_a_crio_that_was_stopped_gets_its_handler_and_stays_stopped(node, crio):
    node.stop("crio.service")
    assert simulated.repair(engine(node)).state == "succeeded"
    assert node.at(CRIO_NVIDIA).exists()
    assert not crio.is_active("crio.service")
