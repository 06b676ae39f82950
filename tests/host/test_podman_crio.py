"""The checks of Podman, CRI-O and their OCI hook."""

import pytest

from tests.host import cri_server, engines
from tests.host.engines import CRIO_HANDLER, CRIO_NVIDIA, CRIO_OWN, HOOK_FILE, RUNTIME, TOOLKIT_CONFIG
from tests.host.node import case

UNUSABLE, HOOK_BROKEN = "podman_cdi_unusable", "oci_hook_broken"
MISSING, DOWN, PENDING = "crio_runtime_missing", "crio_down", "crio_restart_pending"
SPEC, REFRESHED = "/etc/cdi/nvidia.yaml", "/run/cdi/nvidia.yaml"
AS_DEFAULT = '[crio.runtime]\ndefault_runtime = "nvidia"\n'


@pytest.mark.parametrize(
    ("version", "has_groups", "said"),
    [
        ("3.4.4", False, "too old to read CDI specs"),
        ("4.2.0", False, "it has cdiVersion 0.5.0, and Podman knows up to 0.4.0"),
        ("4.3.1", False, "can read"),
        ("5.0.3", True, "it has cdiVersion 0.7.0 and additionalGids"),
        ("5.1.0", True, "can read"),
        ("7.0.0", True, "can read"),
    ],
)
def test_each_podman_reads_specs_up_to_its_own_version(node, version, has_groups, said):
    engines.podman(node, version)
    if has_groups:
        node.write(SPEC, engines.spec_with_groups())
    assert said in node.report()[UNUSABLE].summary


def test_podman_falls_back_on_an_outranked_spec_that_it_can_read(node):
    engines.podman(node)
    node.write(REFRESHED, engines.spec_with_groups())
    assert node.report()[UNUSABLE].summary == f"Podman can read {SPEC}"
    node.write(SPEC, engines.spec_with_groups())
    assert node.noise() == {UNUSABLE: "fail"}


@pytest.mark.parametrize(("version", "status"), [("5.4.2", "pass"), ("5.5.1", "fail"), ("5.6.0", "pass")])
def test_one_release_of_podman_does_not_look_under_run(node, version, status):
    engines.podman(node, version)
    node.remove(SPEC)
    node.write(REFRESHED, case("cdi/fresh.yaml"))
    assert node.report()[UNUSABLE].status == status


def test_podman_needs_a_spec_unless_it_has_the_hook(node):
    engines.podman(node, "3.4.4")
    node.remove(SPEC)
    assert node.noise() == {UNUSABLE: "fail"}
    engines.hook(node)
    assert node.noise() == {}


def test_podman_beside_another_runtime_counts_only_as_far_as_it_is_used(node):
    engines.podman(node)
    engines.docker(node)
    node.write(SPEC, engines.spec_with_groups())
    assert node.noise() == {}
    node.write("/var/lib/containers/storage/db.sql")
    assert node.noise() == {UNUSABLE: "warn"}
    node.write("/etc/containers/systemd/model.container", "[Container]\nAddDevice=nvidia.com/gpu=all\n")
    assert node.noise() == {UNUSABLE: "fail"}


def test_a_hook_whose_program_is_gone_fails_only_where_nothing_replaces_it(node):
    engines.crio(node)
    engines.hook(node, "/usr/bin/nvidia-container-toolkit")
    assert node.noise() == {HOOK_BROKEN: "warn"}
    node.remove(CRIO_NVIDIA)
    assert node.noise() == {HOOK_BROKEN: "fail"}


def test_the_hook_conflicts_with_a_spec_that_does_not_tell_it_to_stand_back(node):
    engines.podman(node)
    engines.hook(node)
    plain = case("cdi/fresh.yaml").replace("NVIDIA_VISIBLE_DEVICES=void", "A=b")
    node.write(SPEC, plain)
    assert node.noise() == {HOOK_BROKEN: "warn"}
    node.write(SPEC, plain + "# NVIDIA_VISIBLE_DEVICES=void\n")
    assert node.noise() == {}
    node.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n')
    assert "mode is cdi" in node.report()[HOOK_BROKEN].summary


def test_a_huge_hook_file_is_unknown(node):
    engines.crio(node)
    node.write(HOOK_FILE, " " * (1 << 20))
    assert node.noise() == {HOOK_BROKEN: "unknown"}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({CRIO_NVIDIA: ""}, "no nvidia handler, no OCI hook and no CDI spec"),
        ({CRIO_NVIDIA: "", SPEC: case("cdi/fresh.yaml")}, "needs none"),
        ({CRIO_NVIDIA: AS_DEFAULT}, "its default runtime is nvidia, which no file defines"),
        ({CRIO_NVIDIA: CRIO_HANDLER.replace(RUNTIME, "/opt/gone")}, "handler nvidia runs /opt/gone"),
        ({CRIO_NVIDIA: AS_DEFAULT + CRIO_HANDLER.replace(RUNTIME, "/opt/gone")}, "cannot start: its default"),
        ({CRIO_NVIDIA: CRIO_HANDLER.partition("monitor")[0]}, "finds no conmon"),
        ({CRIO_NVIDIA: CRIO_HANDLER.partition("monitor")[0], "/usr/bin/conmon": ""}, "usable"),
        ({f"{CRIO_NVIDIA}.bak": CRIO_HANDLER.replace(RUNTIME, "/opt/old")}, "runs /opt/old"),
        ({CRIO_OWN: 'password = "hunter2'}, f"{CRIO_OWN} is not valid TOML"),
    ],
)
def test_crios_config_is_merged_as_crio_does(node, files, said):
    engines.crio(node)
    for path, text in files.items():
        node.write(path, text, age=7200)
    assert said in node.report()[MISSING].summary
    assert "hunter2" not in repr(node.facts())


def test_nvidias_runtime_must_find_crios_own_crun(node):
    engines.crio(node)
    node.remove("/usr/bin/runc")
    assert node.noise() == {MISSING: "fail"}
    assert "finds neither runc nor crun" in node.report()[MISSING].summary


def test_crio_needs_the_handler_that_pods_are_known_to_ask_for(node):
    engines.crio(node, handler="")
    node.write(SPEC, case("cdi/fresh.yaml"))
    assert node.noise() == {}
    assert node.noise(runtime_class="nvidia") == {MISSING: "fail"}


def test_crio_that_runs_no_pods_is_silent(node):
    engines.crio(node, handler="")
    node.stop("crio.service")
    node.containerd(case("containerd/v2-ok.toml"))
    assert node.noise() == {}


def test_crios_answer_outranks_its_files(node):
    engines.crio(node)
    handlers = ["crun"]
    ready = [True]
    with cri_server.serving(node.at("/run/crio/crio.sock"), engines.crio_methods(lambda: handlers, lambda: ready[0])):
        assert "has no handler nvidia" in node.report()[PENDING].summary
        handlers.append("nvidia")
        node.age(CRIO_NVIDIA, 60)
        assert node.noise() == {}
        ready[0] = False
        assert node.noise() == {DOWN: "fail"}
