"""Repairs of the toolkit's config, the CDI spec and the links in /dev/char, on a fixture node."""

import json

import pytest

from exporter.host.paths import CDI_REFRESH_SETTINGS, DEV_CHAR_RULE, TOOLKIT_CONFIG
from tests.host.node import GPUS, case
from tests.host.toolkit_nodes import hooked_container, podman, refresh_service, stock
from tests.repair import faults, simulated
from tests.repair.test_plan_repairs import plan

STATIC, REFRESHED = "/etc/cdi/nvidia.yaml", "/run/cdi/nvidia.yaml"
NAMED_BY_TYPE = case("cdi/stale-driver.yaml").replace('name: "0"', "name: gpu0")


def commands(made):
    return [" ".join(step.action.argv) for step in made.steps if hasattr(step.action, "argv")]


@pytest.mark.parametrize("fault", json.loads(case("toolkit/faults.json")), ids=lambda fault: fault["cause"])
def test_a_setting_is_corrected_only_if_its_value_is_certain(node, fault):
    broken = "# Ours.\n" + stock(node).replace(fault["replace"], fault["with"])
    node.write(TOOLKIT_CONFIG, broken)
    if not fault["repaired"]:
        assert fault["cause"] in plan(node).refused
        return
    assert simulated.repair(simulated.engine(node)).state == "succeeded"
    lines = zip(broken.splitlines(), node.at(TOOLKIT_CONFIG).read_text().splitlines(), strict=True)
    assert [fault["with"] in before for before, after in lines if before != after] == [True]


def test_no_spec_is_generated_with_a_config_that_stops_nvidia_ctk(node):
    faults.stale_cdi(node)
    node.write(TOOLKIT_CONFIG, '[nvidia-container-cli]\nroot = "/run/nvidia/driver"\n')
    assert "root is /run/nvidia/driver" in plan(node, "cdi_stale").refused
    assert plan(node).repairs == ("toolkit_config", "cdi")


def test_a_warning_is_repaired_only_if_a_person_names_it(node):
    node.toolkit("1.20.0")
    faults.stale_cdi(node)
    assert not plan(node).steps
    assert not plan(node, "cdi_stale", unattended=True).findings
    assert simulated.repair(simulated.engine(node), "cdi_stale").message == "Repaired and verified: cdi_stale."
    assert node.noise() == {}


def test_a_named_warning_never_costs_a_reboot(node):
    node.write("/proc/uptime", "86400 0")
    node.log(f"NVRM: GPU {GPUS[0]}: RmInitAdapter failed! (0x62:0x40:1860)")
    assert node.noise() == {"gpu_missing": "warn"}
    assert "only warns" in plan(node, "gpu_missing").refused


def test_a_warning_that_outlasts_its_repair_is_told(node):
    node.write(DEV_CHAR_RULE, case("toolkit/old-udev.rules"))
    hooked_container(node)
    message = simulated.repair(simulated.engine(node), "dev_char_links_missing").message
    assert "dev_char_links_missing still warns: a daemon-reload would cut 1 container" in message
    assert "No link in /dev/char can help" in plan(node, "dev_char_links_missing").refused


@pytest.mark.parametrize("installed", [True, False])
def test_the_spec_that_a_reboot_keeps_is_not_given_up(node, installed):
    node.write(REFRESHED, case("cdi/stale-driver.yaml"))
    if installed:
        refresh_service(node, enabled=False)
    engine = simulated.engine(node)
    assert simulated.repair(engine).state == "succeeded"
    assert (node.at(STATIC).exists(), node.at(REFRESHED).exists()) == (True, False)


def test_a_missing_spec_is_generated(node):
    node.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n')
    node.remove(STATIC)
    assert simulated.repair(simulated.engine(node)).state == "succeeded"
    assert node.at(STATIC).exists()


def test_the_refresh_service_is_not_asked_again_once_it_has_failed(node):
    refresh_service(node)
    faults.stale_cdi(node)
    engine = simulated.engine(node)
    engine.machine.set(fails={"systemctl restart nvidia-cdi-refresh": [1, "Job failed."]})
    assert simulated.repair(engine).state == "failed"
    assert simulated.repair(engine).state == "succeeded"
    assert engine.machine.commands.count("systemctl restart nvidia-cdi-refresh.service") == 1


def test_a_failed_path_unit_is_started_again(node):
    refresh_service(node)
    faults.stale_cdi(node)
    node.write("/usr/lib/systemd/system/nvidia-cdi-refresh.path")
    engine = simulated.engine(node)
    engine.machine.set(units={"nvidia-cdi-refresh.path": "failed"})
    simulated.repair(engine)
    assert engine.machine.is_active("nvidia-cdi-refresh.path")


@pytest.mark.parametrize(("version", "kept"), [("1.14.6", ["type-index"]), ("1.17.8", ["type-index", "index", "uuid"])])
def test_device_names_are_kept(node, version, kept):
    node.toolkit(version)
    node.write(STATIC, NAMED_BY_TYPE)
    assert commands(plan(node))[0].split()[4:] == [f"--device-name-strategy={name}" for name in kept]


def test_device_names_are_kept_through_the_refresh_service(node):
    refresh_service(node)
    node.write(STATIC, NAMED_BY_TYPE)
    node.write(CDI_REFRESH_SETTINGS, "# Ours.")
    simulated.repair(simulated.engine(node))
    added = "NVIDIA_CTK_CDI_GENERATE_DEVICE_NAME_STRATEGIES=type-index,index,uuid\n"
    assert node.at(CDI_REFRESH_SETTINGS).read_text() == f"# Ours.\n{added}"


def test_a_spec_stays_readable_for_an_old_podman(node):
    podman(node)
    node.package("podman", "4.9.3+ds1-1")
    node.toolkit("1.19.1")
    faults.stale_cdi(node)
    assert commands(plan(node))[0].endswith("--feature-flag=no-additional-gids-for-device-nodes")


def test_a_name_that_cannot_be_kept_is_pointed_out(node):
    node.write(STATIC, NAMED_BY_TYPE.replace("gpu0", "training"))
    assert "no device named training" in plan(node).notes[0]


def without_uvm(node):
    node.write("/proc/devices", case("proc/devices.txt").replace("509 nvidia-uvm\n", ""))
    node.remove("/dev/nvidia-uvm")


def test_nvidia_uvm_is_loaded_before_a_spec_or_a_link_is_made(node):
    without_uvm(node)
    faults.missing_links(node)
    for check in ("cdi_stale", "dev_char_links_missing"):
        assert commands(plan(node, check))[0] == "modprobe nvidia-uvm"


def test_only_our_own_old_udev_rule_is_replaced(node):
    node.write(DEV_CHAR_RULE, case("toolkit/old-udev.rules"))
    simulated.repair(simulated.engine(node), "dev_char_links_missing")
    assert "modprobe nvidia-uvm" in node.at(DEV_CHAR_RULE).read_text()
    node.write(DEV_CHAR_RULE, "# Ours.\n")
    faults.missing_links(node)
    simulated.repair(simulated.engine(node))
    assert node.at(DEV_CHAR_RULE).read_text() == "# Ours.\n"


def test_a_toolkit_install_is_a_drain_while_containers_depend_on_the_legacy_hook(node):
    faults.mixed_toolkit(node)
    assert plan(node).disruption == "none"
    hooked_container(node)
    made = plan(node)
    assert (made.disruption, made.repairs) == ("drain", ("toolkit_drain",))
    assert "1 running container" in made.notes[0]
