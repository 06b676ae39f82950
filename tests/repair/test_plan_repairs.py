"""These facts give these steps, or this refusal: repairs of a node that once worked."""

from dataclasses import replace

import pytest

from exporter.checks.catalogue import BY_NAME
from exporter.host.facts import Expected
from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from remediator.plan import planner
from remediator.plan.case import RepairOptions, Survey
from remediator.plan.model import exceeds
from tests.host.node import DRIVER, GPUS, LIB, V100, case
from tests.repair import faults, simulated
from tests.repair.faults import BARE, NEXT_KERNEL, OLD, UNWIRED, xid
from tests.repair.test_plan_install import expect, secure_boot

ONLY_NVIDIA = """\
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/usr/bin/nvidia-container-runtime"
"""
KATA = '[plugins."io.containerd.grpc.v1.cri".containerd]\ndefault_runtime_name = "kata"\n'


def plan(node, *checks, unattended=False, **expected):
    return Engine(Settings(node.path, Expected(**expected)), unattended=unattended).plan(checks)


def both(*changes):
    return lambda node: [change(node) for change in changes]


def on_debian(node):
    node.os("debian", "12")


def prebuilt(node):
    node.remove("/var/lib/dkms")
    node.package("nvidia-dkms-550-server", None)


def half_upgraded(node):
    node.driver(OLD)
    node.libraries(DRIVER)
    node.package("libnvidia-compute-550-server", f"{DRIVER}-0ubuntu1")


def upgraded_past_volta(node):
    node.gpus(V100)
    node.driver("590.48.01", "proprietary")
    node.load("580.95.05", "proprietary")


def unfinished_next_kernel(node):
    node.install_kernel(NEXT_KERNEL)
    node.module(kernel=NEXT_KERNEL)
    node.package(f"linux-image-{NEXT_KERNEL}", "6.8.0", "install ok half-configured")


def broken_dpkg(node):
    node.package("linux-image-7.0.0-1012-aws", "7.0.0", "install ok half-configured")


def rancher(config=UNWIRED, distribution="k3s", unit="k3s.service", **files):
    def change(node):
        directory = node.rancher(distribution, unit)
        node.remove("/etc/cdi")
        node.write(f"{directory}/config.toml", config, age=3590)
        for name, text in files.items():
            node.write(f"{directory}/{name.replace('_', '-')}.toml.tmpl", text, age=7200)

    return change


def changed_containerd(config, release="1.7.24"):
    def change(node):
        node.containerd(config, release)
        node.age(faults.CONFIG, 60)

    return change


def started_after_the_toolkit(node):
    node.start("k3s.service", ago=-5)


def test_a_healthy_node_gets_an_empty_plan_and_no_command_runs(node):
    engine = simulated.engine(node)
    assert (engine.plan().steps, engine.plan().refused, engine.plan().disruption) == ((), None, "none")
    assert engine.machine.commands == []
    assert engine.plan_install().steps == ()


@pytest.mark.parametrize(
    ("change", "checks", "disruption", "words"),
    [
        (faults.stale_cdi, [], "none", ["nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml", "!apt"]),
        (
            faults.two_cdi_specs,
            [],
            "none",
            ["restart nvidia-cdi-refresh.service", "second spec, /etc/cdi", "!nvidia-ctk"],
        ),
        (
            lambda n: n.write("/run/cdi/nvidia.yaml", "["),
            [],
            "none",
            ["--output=/etc/cdi/nvidia.yaml", "spec, /var/run/cdi"],
        ),
        (lambda n: n.write("/etc/cdi/b.yaml", case("cdi/fresh.yaml")), [], "none", ["second spec, /etc/cdi/b.yaml"]),
        (
            lambda n: n.write("/etc/cdi/nvidia.yaml", case("cdi/missing-socket.yaml")),
            [],
            "none",
            ["start nvidia-persis"],
        ),
        (both(faults.stale_cdi, faults.wiped_handler), ["cdi_stale"], "none", ["!containerd"]),
        (both(faults.stale_cdi, broken_dpkg), [], "none", ["cdi generate"]),
        (both(faults.mixed_toolkit, faults.missing_links), ["toolkit_version_mismatch"], "none", ["dev-char-symlinks"]),
        (faults.not_loaded, [], "drain", ["modprobe", "!apt", "!dkms"]),
        (
            both(faults.not_loaded, faults.deleted_module),
            ["driver_not_loaded"],
            "drain",
            ["dkms install --force", "!--reinstall"],
        ),
        (
            faults.deleted_library,
            [],
            "drain",
            [f"libnvidia-compute-550-server={DRIVER}-0ubuntu1", "!nvidia-dkms", "!rmmod"],
        ),
        (faults.upgraded_driver, ["driver_version_mismatch"], "drain", ["rmmod", "cdi generate", "!apt", "!reboot"]),
        (half_upgraded, [], "drain", [f"nvidia-dkms-550-server={DRIVER}-*", "rmmod"]),
        (
            faults.new_kernel,
            [],
            "none",
            [f"linux-headers-{NEXT_KERNEL}", f"nvidia/{DRIVER} -k {NEXT_KERNEL}", "!modprobe"],
        ),
        (lambda n: n.write(f"/usr/lib/modules/{n.kernel}/modules.dep"), [], "none", ["depmod"]),
        (both(faults.off_the_bus, faults.new_kernel), [], "reboot", ["dkms install", "systemctl reboot"]),
        (faults.nouveau, ["driver_not_loaded"], "reboot", ["blacklist-nouveau.conf", "update-initramfs"]),
        (lambda n: n.gpus(V100), [], "reboot", ["nvidia-driver-580-server=", "systemctl reboot"]),
        (upgraded_past_volta, [], "reboot", ["nvidia-driver-580-server=", "!rmmod"]),
        (both(broken_dpkg, faults.off_the_bus), ["gpu_needs_reboot"], "reboot", ["systemctl reboot"]),
        (lambda n: n.load("515.57"), [], "drain", ["rmmod", "!apt"]),
        (lambda n: n.load("515.57"), ["driver_unsupported"], "reboot", ["systemctl reboot", "!apt"]),
        (lambda n: xid(n, 119), [], "drain", [f"--gpu-reset -i {GPUS[0]}", "xid-marks.json"]),
        (both(lambda n: n.gpus(0x1E30), lambda n: xid(n, 119)), [], "drain", ["Reset every GPU", "! -i "]),
        (both(lambda n: n.operator(), lambda n: xid(n, 119)), [], "drain", ["chroot", "!modprobe", "!cdi"]),
        (faults.old_fabric_manager, [], "drain", [f"nvidia-fabricmanager-550={DRIVER}-*", "!repository"]),
        (
            both(lambda n: n.nvswitches(), lambda n: n.stop("nvidia-fabricmanager.service")),
            [],
            "drain",
            ["Start Fab", "!apt"],
        ),
        (lambda n: n.age(faults.CONFIG, 60), [], "runtime_restart", ["Restart containerd", "!config.toml"]),
        (
            changed_containerd(ONLY_NVIDIA.replace("grpc.v1.cri", "cri.v1.runtime")),
            [],
            "runtime_restart",
            ["Add the nvidia handler"],
        ),
        (changed_containerd(ONLY_NVIDIA, "2.0.5"), [], "runtime_restart", ["Restart containerd"]),
        (both(rancher(case("containerd/k3s-v3-ok.toml")), faults.no_toolkit), [], "none", ["toolkit", "!k3s"]),
        (rancher(), [], "runtime_restart", ["restart --no-block k3s.service", "!toml", "!PATH"]),
        (rancher(unit="k3s-agent.service"), [], "runtime_restart", ["k3s-agent.service"]),
        (rancher(UNWIRED, "rke2", "rke2-server.service"), [], "runtime_restart", ["/etc/default/rke2-server", "!toml"]),
        (faults.unwired_rke2, [], "runtime_restart", ["config-v3.toml.d/99-nvidia.toml", "/etc/default/rke2-agent"]),
        (both(rancher(), started_after_the_toolkit), [], "runtime_restart", ["config-v3.toml.tmpl", "undo.sh"]),
        (
            both(rancher(case("containerd/runtime-wiped.toml")), started_after_the_toolkit),
            [],
            "runtime_restart",
            ["/config.toml.tmpl"],
        ),
        (faults.bare_template, [], "runtime_restart", ["Remove the two-line", "restart", "!99-nvidia", "!undo.sh"]),
        (rancher(BARE), [], "runtime_restart", ["restart", "!Remove"]),
        (rancher(BARE, config_v3='{{ template "base" . }}'), [], "runtime_restart", ["restart", "!Remove"]),
    ],
)
def test_repairs(node, change, checks, disruption, words):
    change(node)
    made = plan(node, *checks)
    expect(made, words)
    assert made.disruption == disruption


@pytest.mark.parametrize(
    ("change", "checks", "words"),
    [
        (both(faults.deleted_library, broken_dpkg), [], ["linux-image-7.0.0-1012-aws (half-configured)"]),
        (both(faults.no_toolkit, lambda n: n.write("/var/lib/dpkg/updates/0001")), [], ["dpkg was interrupted"]),
        (broken_dpkg, [], ["person's job", "linux-image-7.0.0-1012-aws"]),
        (
            both(faults.deleted_library, lambda n: n.package("libnvidia-compute-550-server", None)),
            [],
            ["no installed package"],
        ),
        (both(half_upgraded, lambda n: n.package("nvidia-dkms-550-server", OLD, "hold ok installed")), [], ["held at"]),
        (both(on_debian, faults.not_loaded, secure_boot), [], ["Secure Boot", "not signed"]),
        (both(on_debian, faults.new_kernel, secure_boot), [], ["Secure Boot", "mokutil"]),
        (both(on_debian, faults.new_kernel, prebuilt), [], [NEXT_KERNEL, "prebuilt module"]),
        (both(faults.off_the_bus, faults.new_kernel), ["gpu_needs_reboot"], ["without a driver", NEXT_KERNEL]),
        (both(faults.off_the_bus, half_upgraded), ["gpu_needs_reboot"], ["without a driver", OLD]),
        (both(faults.off_the_bus, faults.deleted_library), ["gpu_needs_reboot"], ["libcuda.so.1 would be missing"]),
        (
            upgraded_past_volta,
            ["driver_version_mismatch"],
            ["A reload is needed", "a GPU would be left", "590.48.01", "580 or older"],
        ),
        (
            both(upgraded_past_volta, faults.off_the_bus),
            ["gpu_needs_reboot"],
            ["A reboot is needed", "a GPU would be left", "580 or older"],
        ),
        (both(unfinished_next_kernel, faults.off_the_bus), ["gpu_needs_reboot"], ["might not come", NEXT_KERNEL]),
        (faults.no_driver, ["nouveau_bound"], ["without a driver"]),
        (faults.upgraded_driver, ["cdi_stale"], ["while driver_version_mismatch fails"]),
        (faults.old_fabric_manager, ["fabric_manager_down"], ["while fabric_manager_mismatch fails"]),
        (both(faults.not_loaded, lambda n: n.operator()), [], ["belongs to the GPU Operator"]),
        (both(faults.off_the_bus, lambda n: n.os("bottlerocket")), [], ["Bottlerocket"]),
        (
            both(faults.off_the_bus, lambda n: n.history(quarantined=[{"address": "", "reason": "twice"}])),
            [],
            ["quarantined"],
        ),
        (both(faults.old_fabric_manager, lambda n: n.os("opensuse-leap", "15.6")), [], ["no package of it is known"]),
        (
            lambda n: n.write(faults.CONFIG, 'version = 2\nplugins = { "io.containerd.grpc.v1.cri" = {} }\n'),
            [],
            ["by hand"],
        ),
        (changed_containerd(ONLY_NVIDIA + KATA, "2.0.5"), [], ["default runtime is kata"]),
        (changed_containerd("version = 2\n" + KATA), [], ["default runtime is kata"]),
        (rancher(config_v3=case("containerd/k3s-duplicate/config-v3.toml.tmpl")), [], ["someone's own"]),
        (both(rancher(config_v3="[debug]\n"), faults.off_the_bus), ["gpu_needs_reboot"], ["no pod gets a network"]),
        (rancher(config=UNWIRED, config_v3=BARE + "[debug]\n"), [], ["someone's own template"]),
    ],
)
def test_refusals(node, change, checks, words):
    change(node)
    made = plan(node, *checks)
    assert made.steps == ()
    assert [word for word in words if word not in made.refused] == []


def test_a_runfile_driver_is_not_overlaid_with_packages(node):
    node.write("/usr/bin/nvidia-uninstall")
    node.package("libnvidia-compute-550-server", None)
    node.remove(f"{LIB}/libcuda.so.{DRIVER}")
    assert ".run file" in plan(node).refused
    assert ".run file" in plan(node, driver="580").refused


def test_an_expected_version_is_installed_only_from_the_command_line(node):
    expect(plan(node, driver="580"), ["nvidia-driver-580-server", "systemctl reboot"])
    expect(plan(node, toolkit="1.18"), ["libnvidia-container1=<toolkit>-*"])
    assert "only from the command line" in plan(node, unattended=True, driver="580").refused
    assert "only from the command line" in plan(node, unattended=True, toolkit="1.18").refused


def test_an_expected_driver_that_is_installed_already_is_only_loaded(node):
    faults.upgraded_driver(node)
    expect(plan(node, driver=DRIVER), ["rmmod", "!apt", "!reboot"])


def test_an_upgrade_under_way_is_not_called_broken(node):
    both(faults.no_toolkit, broken_dpkg)(node)
    facts = replace(node.facts(), packages_busy=True)
    assert "dpkg is at work" in planner.install(facts, Survey(), RepairOptions()).refused


def test_what_is_unknown_is_not_repaired(node):
    faults.not_loaded(node)
    node.write("/proc/uptime", "20.00 20.00\n")
    made = plan(node, "driver_not_loaded")
    assert (made.steps, made.refused, [verdict.name for verdict in made.unknown]) == ((), None, ["driver_not_loaded"])


def test_the_next_kernel_serves_where_the_running_one_cannot_get_a_module(node):
    prebuilt(node)
    node.module(OLD)
    node.load(OLD)
    node.install_kernel(NEXT_KERNEL)
    node.module(DRIVER, NEXT_KERNEL)
    expect(plan(node), ["systemctl reboot", "!apt"])


@pytest.mark.parametrize("fault", faults.REPAIRS)
def test_no_plan_costs_more_than_the_catalogue_says(node, fault):
    fault(node)
    made = simulated.engine(node).plan()
    assert made.repairs == faults.REPAIRS[fault]
    assert any(not exceeds(made.disruption, BY_NAME[name].disruption) for name in made.checks)


@pytest.mark.parametrize(
    ("installed", "pinned", "refusal"),
    [
        ("v1.31.4+k3s1", "", None),
        ("v1.31.5+k3s1", "", None),
        ("v1.32.0+k3s1", "v1.32.0+k3s1", None),
        ("v1.32.0+k3s1", "", "--kubernetes-version=v1.32.0+k3s1"),
        ("v1.32.0+k3s1", "v1.32.1+k3s1", "a new minor version"),
        ("v1.33.0+k3s1", "v1.33.0+k3s1", "skips a minor version"),
        ("v2.0.0+k3s1", "", "skips a minor version"),
        ("v1.31.3+k3s2", "v1.31.3+k3s2", "a downgrade"),
    ],
)
@pytest.mark.parametrize("check", ["containerd_template_bare", "gpu_needs_reboot"])
def test_a_restart_or_reboot_respects_the_version_skew(node, check, installed, pinned, refusal):
    faults.bare_template(node)
    faults.off_the_bus(node)
    engine = simulated.engine(node, wishes=RepairOptions(kubernetes_version=pinned))
    engine.machine.set(releases=["v1.31.4+k3s1", installed])
    made = engine.plan([check])
    assert refusal in made.refused if refusal else made.steps


def test_rke2_keeps_the_rest_of_its_environment(node):
    rancher(UNWIRED, "rke2", "rke2-agent.service")(node)
    node.write("/etc/default/rke2-agent", "HTTP_PROXY=http://proxy.example\nPATH=/opt/bin\n# ours\n", age=7200)
    (text,) = [step.action.text for step in plan(node).steps if "PATH" in step.summary]
    standard = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    assert text == f"HTTP_PROXY=http://proxy.example\n# ours\nPATH=/opt/bin:{standard}\n"


def test_a_drop_in_that_is_there_keeps_its_other_settings(node):
    faults.unwired_rke2(node)
    own = "# ours\nversion = 3\n[plugins.'io.containerd.cri.v1.runtime']\n  enable_cdi = false\n"
    node.write("/var/lib/rancher/rke2/agent/etc/containerd/config-v3.toml.d/99-nvidia.toml", own, age=7200)
    (text,) = [step.action.text for step in plan(node).steps if "drop-in" in step.summary]
    assert text.startswith(own)
    assert 'BinaryName = "/usr/bin/nvidia-container-runtime"' in text


def test_a_spec_that_no_service_writes_again_after_a_reboot_is_pointed_out(node):
    node.remove("/etc/cdi")
    node.write("/run/cdi/nvidia.yaml", "[")
    assert "lost at a reboot" in plan(node).notes[0]
    faults.two_cdi_specs(node)
    assert plan(node).notes == ()
