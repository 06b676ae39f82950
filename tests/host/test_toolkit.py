"""The toolkit's config.toml, a CDI spec that is needed, and the containers that a daemon-reload would cut off."""

import json

import pytest

from exporter.host.paths import DEV_CHAR_RULE, TOOLKIT_CONFIG
from tests.host.node import case
from tests.host.toolkit_nodes import HOOKED, docker, hooked_container, podman, refresh_service, stock

CHECK, SPEC = "toolkit_config_broken", "/etc/cdi/nvidia.yaml"
NO_CGROUPS = "[nvidia-container-cli]\nno-cgroups = true\n"


def lxc(node, first_user=100000):
    node.write("/run/systemd/container", "lxc\n")
    node.write("/proc/1/uid_map", f"         0     {first_user}      65536\n")


def status(node, name=CHECK):
    verdict = node.report()[name]
    return "warn" if verdict.warning else verdict.status


@pytest.mark.parametrize("fault", json.loads(case("toolkit/faults.json")), ids=lambda fault: fault["cause"])
def test_what_stops_the_real_toolkit_is_named(node, fault):
    text = stock(node)
    assert status(node) == "pass"
    node.write(TOOLKIT_CONFIG, "\ufeff" + text.replace(fault["replace"], fault["with"]).replace("\n", "\r\n"))
    verdict = node.report()[CHECK]
    assert (verdict.status, fault["cause"] in verdict.summary) == ("fail", True)


def test_a_config_that_cannot_be_read_costs_only_its_own_check(node):
    node.write(TOOLKIT_CONFIG, "# padding\n" * 60000)
    assert node.noise() == {CHECK: "unknown"}
    node.write(TOOLKIT_CONFIG, "\n\npassword = hunter2")
    assert node.noise() == {CHECK: "fail"}
    assert "(line 3)" in node.report()[CHECK].summary
    assert "hunter2" not in repr(node.report())


@pytest.mark.parametrize(
    "reason",
    [
        lambda n: lxc(n),
        lambda n: lxc(n, first_user=0),
        lambda n: n.write("/run/user/1000/docker.sock"),
        lambda n: n.write("/home/ada/.local/share/containers/storage/db.sql"),
        lambda n: n.toolkit("1.18.1"),  # jit-cdi never runs the hook
        lambda n: hooked_container(n, devices=[{"allow": True, "major": 195, "minor": 0, "access": "rw"}]),
    ],
    ids=["unprivileged LXC", "privileged LXC", "rootless Docker", "rootless Podman", "jit-cdi", "devices passed"],
)
def test_no_cgroups_is_wrong_unless_there_is_a_reason(node, reason):
    node.write(TOOLKIT_CONFIG, NO_CGROUPS)
    assert node.report()[CHECK].fix == f"Set no-cgroups = false under [nvidia-container-cli] in {TOOLKIT_CONFIG}."
    reason(node)
    assert status(node) == "pass"


def test_dockers_gpus_flag_uses_the_hook_with_any_toolkit_until_it_prefers_a_spec(node):
    node.toolkit("1.18.1")
    node.write(TOOLKIT_CONFIG, NO_CGROUPS)
    docker(node, "27.5.1")
    assert status(node) == "fail"
    docker(node, "29.2.0")
    assert status(node) == "pass"


@pytest.mark.parametrize(
    "reason",
    [
        lambda n: n.start("docker.service"),
        lambda n: n.write(SPEC, case("cdi/fresh.yaml")),
        lambda n: n.write("/home/ada/.config/nvidia-container-runtime/config.toml", NO_CGROUPS),
    ],
    ids=["root's Docker", "CDI", "own config"],
)
def test_a_node_with_only_rootless_docker_needs_no_cgroups(node, reason):
    podman(node)
    node.remove("/usr/bin/podman", SPEC)
    docker(node, "27.5.1")
    node.write("/run/user/1000/docker.sock")
    assert "no-cgroups = true" in node.report()[CHECK].fix
    reason(node)
    assert status(node) == "pass"


@pytest.mark.parametrize("separator", ["\r", " "])
def test_what_the_toolkits_parser_forgives_is_read(node, separator):
    node.write(TOOLKIT_CONFIG, NO_CGROUPS.replace("\n", separator, 1))
    assert "no-cgroups is true" in node.report()[CHECK].summary


def test_an_unprivileged_container_needs_no_cgroups(node):
    lxc(node)
    assert "no-cgroups = true" in node.report()[CHECK].fix
    lxc(node, first_user=0)
    assert status(node) == "pass"


@pytest.mark.parametrize(("version", "expected"), [("1.14.3", "fail"), ("1.17.8", "pass")])
def test_only_a_newer_toolkit_finds_ldconfig_under_its_other_name(node, version, expected):
    node.toolkit(version)
    node.write("/sbin/ldconfig")
    node.write(TOOLKIT_CONFIG, '[nvidia-container-cli]\nldconfig = "@/sbin/ldconfig.real"\n')
    assert status(node) == expected


@pytest.mark.parametrize(
    ("text", "file"),
    [
        ('[nvidia-container-cli]\nroot = "/opt/driver"', "/opt/driver/usr/lib64/libnvidia-ml.so.1"),
        (
            '[nvidia-container-runtime]\nmode = "csv"',
            "/etc/nvidia-container-runtime/host-files-for-container.d/l4t.csv",
        ),
        ('[nvidia-container-runtime]\nruntimes = ["/opt/bin/crun"]', "/opt/bin/crun"),
        ('[nvidia-container-runtime-hook]\npath = "/opt/bin/hook"', "/opt/bin/hook"),
    ],
    ids=["root", "csv", "runtimes", "hook"],
)
def test_an_unusual_setting_is_right_if_what_it_names_is_there(node, text, file):
    node.write(TOOLKIT_CONFIG, text)
    assert status(node) == "fail"
    node.write(file)
    assert status(node) == "pass"


def test_a_tegra_board_keeps_its_csv_mode(node):
    node.write("/etc/nv_tegra_release", "# R38 (release)\n")
    node.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "csv"\n')
    assert node.report()[CHECK].fix.startswith("Reinstall the board's package")


def test_podman_alone_does_not_read_the_config(node):
    podman(node)
    node.write(TOOLKIT_CONFIG, NO_CGROUPS)
    assert status(node) == "pass"
    node.write(TOOLKIT_CONFIG, "[")
    assert status(node) == "warn"


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        (lambda n: None, "warn"),
        (lambda n: n.containerd(case("containerd/v2-ok.toml"), "2.1.4"), "fail"),
        (lambda n: docker(n, "27.5.1"), "warn"),
        (lambda n: docker(n, "27.5.1", features={"cdi": True}), "fail"),
        (lambda n: docker(n, "28.3.0"), "fail"),
        (lambda n: docker(n, "28.3.0", features={"cdi": False}), "warn"),
        (lambda n: n.write("/usr/bin/podman"), "fail"),
    ],
    ids=range(7),
)
def test_a_stale_spec_fails_wherever_a_runtime_reads_specs(node, reader, expected):
    node.toolkit("1.20.0")
    node.write(SPEC, case("cdi/stale-driver.yaml"))
    reader(node)
    assert status(node, "cdi_stale") == expected


def restarting_container(node, policy):
    config = {"RestartPolicy": {"Name": policy}, "DeviceRequests": [{"DeviceIDs": ["nvidia.com/gpu=all"]}]}
    node.write(f"/var/lib/docker/containers/{'c' * 64}/hostconfig.json", json.dumps(config))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda n: None, "skip"),
        (lambda n: n.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n'), "fail"),
        (lambda n: restarting_container(n, "always"), "fail"),
        (lambda n: restarting_container(n, "no"), "skip"),
    ],
    ids=range(4),
)
def test_a_missing_spec_fails_only_if_something_needs_it(node, change, expected):
    node.remove(SPEC)
    change(node)
    assert status(node, "cdi_stale") == expected


def test_a_spec_that_a_reboot_would_lose(node):
    podman(node)
    node.remove(SPEC)
    node.write("/run/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    assert status(node, "cdi_stale") == "pass"  # whatever wrote it may do so at each boot
    refresh_service(node, enabled=False)
    assert "nvidia-cdi-refresh is disabled" in node.report()["cdi_stale"].summary
    refresh_service(node)
    assert status(node, "cdi_stale") == "pass"
    node.module(place="updates/dkms/nvidia-current-open.ko")
    assert "skips itself, since the driver's module" in node.report()["cdi_stale"].summary
    node.write("/etc/systemd/system/nvidia-cdi-refresh.service.d/any.conf", "[Service]\nExecCondition=\n")
    assert status(node, "cdi_stale") == "pass"
    node.remove("/usr/bin/nvidia-smi")
    assert "/usr/bin/nvidia-smi is not there" in node.report()["cdi_stale"].summary
    node.link("/etc/systemd/system/nvidia-cdi-refresh.service", "/dev/null")
    assert "is masked" in node.report()["cdi_stale"].summary


def test_a_spec_from_before_nvidia_uvm_was_loaded(node):
    node.write(SPEC, case("cdi/fresh.yaml").replace("    - path: /dev/nvidia-uvm\n      major: 509\n", ""))
    assert "it lacks /dev/nvidia-uvm" in node.report()["cdi_stale"].evidence[0]


def test_a_spec_tells_its_version_and_its_newer_fields(node):
    node.write(SPEC, case("cdi/fresh.yaml").replace("0.5.0", "0.7.0") + "  additionalGids: [44]\n")
    (spec,) = node.facts().cdi.specs
    assert (spec.version, spec.newer_fields) == ("0.7.0", ("additionalGids",))


@pytest.mark.parametrize(
    "safe",
    [
        {"cgroup": "/kubepods/besteffort/pod1/abc"},
        {"visible": "void"},
        {"devices": [{"allow": True, "access": "rwm"}]},  # privileged
    ],
    ids=["cgroupfs", "no GPU", "privileged"],
)
def test_a_container_of_the_legacy_hook_in_a_cgroup_of_systemds(node, safe):
    hooked_container(node)
    report = node.report()
    assert report["dev_char_links_missing"].warning
    assert "hunter2" not in repr(report)
    hooked_container(node, **safe)
    assert node.noise() == {}
    node.write(HOOKED, '{"hooks": "nvidia-container-runtime-hook"}')
    assert node.noise() == {}


def test_the_udev_rule_of_the_first_release_warns(node):
    node.write(DEV_CHAR_RULE, case("toolkit/old-udev.rules"))
    assert node.noise() == {"dev_char_links_missing": "warn"}


def test_no_fix_installs_the_toolkit_without_its_repository(node):
    node.remove("/usr/bin/nvidia-ctk", "/usr/bin/nvidia-container-runtime")
    for name in [name for name in node.packages if "nvidia-container" in name]:
        node.package(name, None)
    assert node.report()["toolkit_missing"].fix.startswith("Run `nvidia-gpu-remediator apply toolkit_missing`")
