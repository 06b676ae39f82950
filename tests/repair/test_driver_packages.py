"""Which of the driver's packages a repair takes, what that counts as, and what it refuses to install."""

import re

import pytest

from exporter.checks import commands
from exporter.host import gather, paths
from exporter.host.facts import Expected
from exporter.process import Outcome
from remediator.cluster.policy import Policy
from remediator.execute.engine import Engine
from remediator.plan.actions import Fetch, Install
from remediator.plan.case import RepairOptions
from remediator.plan.nvidia import modules
from tests.host.node import B200, DRIVER, KERNEL, L4, LIB, SIGNED, Node
from tests.repair import faults, simulated
from tests.repair.faults import NEXT_KERNEL, OLD
from tests.repair.test_plan_install import CUDA, bare, secure_boot
from tests.vendors import machines

SERIES = "linux-modules-nvidia-550-server"
NEWER = "550.144.03"
NOTHING_CHANGED = "No package was changed by this step."


class Archive(simulated.Simulated):
    """Adds Ubuntu's signed modules, and what `apt-get --simulate` says. As in real apt, madison takes only names."""

    DEFAULTS = (
        *simulated.Simulated.DEFAULTS,
        ("signed", {}),  # a package, and the driver that it is built for
        ("trials", {}),  # a package, and the exit status and output of a trial that names it
        ("versions", {}),  # a package, and all its versions
    )

    def _apt_cache(self, *words):
        if "show" in words:
            driver = self.get("signed").get(words[-1])
            common = f"nvidia-kernel-common-{(driver or '')[:3]}-server"
            depends = f"Depends: debconf (>= 0.5), {common} (<= {driver}-1), {common} (>= {driver})\n"
            return f"Package: {words[-1]}\n{depends}" if driver else Outcome(100, "")
        if words[0] == "madison":
            words = tuple(map(re.escape, words))
        versions = {**{name: ["6.8.0"] for name in self.get("signed")}, **self.get("versions")}
        rows = [
            f"{name} | {version}-1 | http://mirror.example/ubuntu noble Packages\n"
            for name in versions
            for version in versions[name]
            if any(re.fullmatch(pattern, name) for pattern in words[1:])
        ]
        return super()._apt_cache(*words) + "".join(rows)

    def _apt_get(self, *words):
        for name, answer in self.get("trials").items():
            if "--simulate" in words and any(word.partition("=")[0] == name for word in words):
                return Outcome(*answer)
        return super()._apt_get(*words)

    def _install(self, name, version):
        if name.endswith("-"):
            super()._install(name, version)
            self.node.package(name, None)
            self.node.package(name[:-1], None)
            self.node.remove("/var/lib/dkms", f"/usr/lib/modules/{KERNEL}/updates")
            return
        super()._install(name, version)
        if name.startswith("nvidia-headless-no-dkms"):
            self._install(f"libnvidia-compute-{version[:3]}-server", version)
        elif name.startswith("nvidia-kernel-open-dkms"):
            self.node.dkms(version, state="added")
            self.node.libraries(version)
        elif kernel := re.fullmatch(r"linux-modules-nvidia-\d+-server-(\d.*)", name):
            signed_module(self.node, self.get("signed")[name], kernel[1])


def signed_module(node, version, kernel):
    node.module(version, kernel, "kernel/nvidia-550srv/nvidia.ko", "proprietary", signature=SIGNATURE)


# The signature, then its description, which ends with its length.
SIGNATURE = b"\x30\x82" + bytes(14) + bytes([0, 0, 2, 0, 0, 0, 0, 0]) + (16).to_bytes(4) + SIGNED


def engine(node, driver="", **options):
    settings = gather.Settings(node.path, Expected(driver=driver))
    return Engine(settings, RepairOptions(**options), machine=Archive(node))


def transactions(made):
    """Return the packages of each step that installs."""
    assert made.refused is None
    installs = [step.action for step in made.steps if isinstance(step.action, Install)]
    return [[name for name, _ in action.packages] for action in installs]


def installed(node):
    return {package.name: package.version for package in node.facts().packages.installed}


def installs_run(machine):
    return [line for line in machine.commands if re.match(r"apt-get (?!.*--(simulate|download-only)).* install ", line)]


def bare_ubuntu(tmp_path, *devices):
    node = bare(tmp_path, "ubuntu 24.04", *(devices or [L4]))
    node.write("/etc/apt/sources.list.d/toolkit.list", faults.TOOLKIT_LIST)
    node.log("Linux version " + KERNEL)
    return node


def with_signed_modules(node):
    node.remove("/var/lib/dkms", f"/usr/lib/modules/{KERNEL}/updates")
    node.package("nvidia-dkms-550-server", None)
    node.package(f"{SERIES}-{KERNEL}", "6.8.0-50.51")
    node.package("nvidia-headless-no-dkms-550-server", f"{DRIVER}-0ubuntu1")
    node.package("linux-image-generic", "6.8.0-52.53")
    signed_module(node, DRIVER, KERNEL)
    node.load(DRIVER, "proprietary")


def test_the_metapackage_without_dkms_is_not_taken_for_a_module_package(node):
    with_signed_modules(node)
    names = [package.name for package in commands.driver_packages(simulated.engine(node).look())]
    assert names == ["libnvidia-compute-550-server"]


# What counts as driver_install


def lost_dkms_tree(node):
    node.remove("/var/lib/dkms")


def older_dkms_package(node):
    node.remove("/var/lib/dkms")
    node.dkms(OLD)
    node.package("nvidia-dkms-550-server", f"{OLD}-0ubuntu1")


def dkms_package_of_another_branch(node):
    node.remove("/var/lib/dkms")
    node.package("nvidia-dkms-550-server", None)
    node.package("nvidia-dkms-535-server", "535.183.01-0ubuntu1")


@pytest.mark.parametrize(
    "change", [lost_dkms_tree, older_dkms_package, dkms_package_of_another_branch, with_signed_modules]
)
def test_touching_the_drivers_packages_for_the_next_kernel_counts_as_driver_install(node, change):
    change(node)
    faults.new_kernel(node)

    made = engine(node).plan(["next_boot_without_driver"])

    touching = [
        step
        for step in made.steps
        if isinstance(step.action, Fetch | Install) and any("nvidia" in name for name, _ in step.action.packages)
    ]
    assert {step.repair for step in touching} == {"driver_install"}
    assert made.disruption == "drain"
    assert Policy(repairs={"driver_install": "off"}).mode(made.repairs) == "off"


def test_driver_build_only_installs_headers_and_builds(node):
    faults.new_kernel(node)
    made = engine(node).plan()
    assert (made.repairs, transactions(made)) == (("driver_build",), [[f"linux-headers-{NEXT_KERNEL}"]])


def test_the_running_kernel_is_built_for_again_after_its_dkms_package_is_reinstalled(node):
    lost_dkms_tree(node)
    faults.new_kernel(node)
    builds = [step.action.argv[-1] for step in engine(node).plan().steps if step.action.argv[0] == "dkms"]
    assert builds == [KERNEL, NEXT_KERNEL]


# Transactions that do not start


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ("Remv slurm-wlm [23.11]\n", "Installing this would remove slurm-wlm."),
        (
            "Inst linux-image-6.8.0-60-generic (6.8.0-60.63 Ubuntu:24.04/noble-updates [amd64])\n",
            "Installing this would add a kernel (linux-image-6.8.0-60-generic)",
        ),
    ],
    ids=["unrelated removal", "kernel"],
)
def test_a_harmful_transaction_does_not_start(node, trial, message):
    faults.deleted_library(node)
    repairer = engine(node)
    repairer.machine.set(trials={"libnvidia-compute-550-server": [0, trial]})

    run = simulated.repair(repairer)

    assert run.state == "failed"
    assert message in run.message
    assert NOTHING_CHANGED in run.message
    assert installs_run(repairer.machine) == []


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        ("Removing dependent packages:\n slurm  x86_64  23.11-1  @epel  9 M\n\n", "would remove slurm."),
        ("Installing dependencies:\n kernel-core  x86_64  5.14.0-9.el9  baseos  9 M\n\n", "add a kernel (kernel-core)"),
    ],
    ids=["unrelated removal", "kernel"],
)
def test_a_manager_that_cannot_simulate_is_stopped_after_its_download(node, printed, message):
    node.os("rocky", "9.4")
    faults.new_kernel(node)
    repairer = engine(node)
    dnf = "dnf --assumeyes --setopt=exit_on_lock=True"
    repairer.machine.set(fails={f"{dnf} install --downloadonly": [0, printed], dnf: [0, ""]})

    run = simulated.repair(repairer)

    assert (run.state, message in run.message) == ("failed", True)
    assert "--downloadonly" in [line for line in repairer.machine.commands if line.startswith("dnf")][-1]


@pytest.mark.parametrize(
    ("name", "may_go"),
    [
        ("libnvidia-compute-535-server", True),
        ("linux-modules-nvidia-535-server-6.8.0-50-generic", True),
        ("libnvidia-container1", False),
        ("linux-nvidia", False),
        ("linux-image-6.8.0-1015-nvidia", False),
        ("linux-modules-6.8.0-1015-nvidia", False),
    ],
)
def test_a_new_driver_may_push_out_only_the_old_one(name, may_go):
    assert bool(re.fullmatch(modules.DRIVER_PACKAGES, name)) is may_go


@pytest.mark.parametrize(
    ("trial", "reason"),
    [
        ([0, "Inst linux-image-6.8.0-60-generic (6.8.0-60.63 Ubuntu:24.04/noble [amd64])\n"], "would add a kernel"),
        ([100, "E: Unable to correct problems, you have held broken packages.\n"], "cannot meet its dependencies"),
    ],
)
def test_a_metapackage_that_does_not_fit_is_left_out(tmp_path, trial, reason):
    node = bare_ubuntu(tmp_path)
    node.package("linux-image-generic", "6.8.0-50.51")
    installer = engine(node)
    installer.machine.set(versions={"linux-headers-generic": ["6.8.0"]}, trials={"linux-headers-generic": trial})

    run = machines.install(installer)

    records = [record for record in run.steps if "linux-headers-generic" in record.step.summary]
    assert run.state == "succeeded"
    assert [(record.state, reason in record.detail) for record in records] == [("skipped", True)] * 2
    assert "linux-headers-generic" not in installed(node)


# linux-modules-extra


def extras(made):
    return [name for names in transactions(made) for name in names if "modules-extra" in name]


@pytest.mark.parametrize(
    ("kernel", "on_disk", "asked"),
    [
        ("6.8.0-1021-aws", False, True),
        ("6.8.0-1021-aws", True, False),
        ("6.8.0-1015-nvidia", True, False),
        ("6.14.0-1013-nvidia", False, False),
        ("7.0.0-30-generic", False, False),
    ],
)
@pytest.mark.parametrize(("server", "module"), [(machines.NVIDIA, "ib_umad"), (machines.AMD, "amdgpu")])
def test_extra_modules_are_asked_for_only_where_needed_and_possible(tmp_path, server, module, kernel, on_disk, asked):
    node = machines.bare(tmp_path, server, kernel=kernel)
    if server is machines.NVIDIA:
        node.gpus(B200, driver="")
    if on_disk:
        machines.add_module(node, f"kernel/drivers/{module}.ko.zst")
    expected = [f"linux-modules-extra-{kernel}"] if asked else []
    assert extras(machines.engine(node, server).plan_install()) == expected


@pytest.mark.parametrize("on_offer", [True, False])
def test_the_index_decides_whether_a_kernel_has_extra_modules(node, on_offer):
    faults.b200_without_fabric_manager(node)
    name, repairer = f"linux-modules-extra-{KERNEL}", engine(node)
    repairer.machine.set(versions={name: ["6.8.0"]} if on_offer else {})
    assert simulated.repair(repairer).state == "succeeded"
    assert (name in installed(node)) is on_offer


def test_a_fabric_manager_that_is_down_for_lack_of_ib_umad_gets_it(node):
    faults.b200_without_fabric_manager(node)
    node.fabric_manager("570.86.15")
    node.stop(simulated.FABRIC_MANAGER)
    node.write("/opt/nvidia/nvlsm/sbin/nvlsm")
    assert transactions(engine(node).plan(["fabric_manager_down"])) == [[f"linux-modules-extra-{KERNEL}"]]


# Branches


@pytest.mark.parametrize(("limit", "version"), [(None, "720.10.01"), (700, "665.20.02"), (600, "580.95.05")])
def test_the_index_tells_which_branches_exist(tmp_path, limit, version):
    node = bare_ubuntu(tmp_path)
    node.os("debian", "12")
    node.write("/etc/apt/sources.list.d/cuda.list", f"deb https://{CUDA}/debian12/x86_64/ /\n")
    installer = engine(node, max_branch=limit)
    offered = ["580.95.05", "665.10.01", "665.20.02", "720.10.01"]
    installer.machine.set(versions=dict.fromkeys(("nvidia-driver-cuda", "nvidia-kernel-open-dkms"), offered))

    assert machines.install(installer).state == "succeeded"

    assert node.facts().loaded.version == version
    if limit:
        assert f"Pin: version {version[:3]}.*\n" in node.at(paths.DRIVER_PIN).read_text()


def test_an_h200_that_works_on_a_driver_which_does_not_list_it_fails_no_check(tmp_path):
    node = Node(tmp_path)
    node.gpus(0x2335)
    node.driver("535.183.06")
    assert node.report()["driver_unsupported"].status == "pass"


# Ubuntu's signed modules


def offer_two_branches(machine, **signed):
    names = [f"nvidia-{kind}-{branch}-server" for kind in ("headless-no-dkms", "utils") for branch in (550, 570)]
    versions = {name: [DRIVER] if "550" in name else ["570.86.15"] for name in names}
    machine.set(versions=versions, signed=signed)


def test_install_under_secure_boot_takes_the_newest_driver_with_a_signed_module(tmp_path):
    node = bare_ubuntu(tmp_path)
    node.package("linux-image-virtual", "6.8.0-50.51")
    secure_boot(node)
    installer = engine(node)
    signed = {f"{SERIES}-{KERNEL}": DRIVER, f"{SERIES}-generic": DRIVER}
    offer_two_branches(installer.machine, **signed, **{f"linux-modules-nvidia-570-server-{KERNEL}": "570.26"})

    assert machines.install(installer).state == "succeeded"

    assert {*signed, "nvidia-headless-no-dkms-550-server", "nvidia-utils-550-server"} <= set(installed(node))
    assert [name for name in installed(node) if re.search("^dkms|nvidia-dkms|headers|570", name)] == []
    assert installer.plan_install().steps == ()


def test_install_under_secure_boot_stops_where_the_kernel_has_no_signed_module(tmp_path):
    node = bare_ubuntu(tmp_path)
    secure_boot(node)
    installer = engine(node)
    offer_two_branches(installer.machine, **{f"{SERIES}-{KERNEL}": OLD})

    run = machines.install(installer)

    assert (run.state, "Update the kernel, reboot into it" in run.message) == ("failed", True)
    assert installs_run(installer.machine) == []


def test_a_new_kernel_gets_its_signed_module_and_the_metapackage(node):
    with_signed_modules(node)
    faults.new_kernel(node)
    repairer = engine(node)
    repairer.machine.set(signed={f"{SERIES}-{NEXT_KERNEL}": DRIVER, f"{SERIES}-generic": DRIVER})
    assert transactions(repairer.plan()) == [[f"{SERIES}-{NEXT_KERNEL}"], [f"{SERIES}-generic"]]
    assert simulated.repair(repairer).state == "succeeded"
    assert node.noise() == {}


@pytest.mark.parametrize(
    ("built_for", "words"),
    [
        (NEWER, f"built for driver {NEWER}, and this node's is {DRIVER}. {NOTHING_CHANGED} `nvidia-gpu-remediator in"),
        (OLD, f"built for driver {OLD}, and this node's is {DRIVER}. {NOTHING_CHANGED} Update the kernel"),
        (None, f"No repository offers {SERIES}-{NEXT_KERNEL}."),
    ],
)
def test_a_signed_module_of_another_driver_version_is_not_installed(node, built_for, words):
    with_signed_modules(node)
    faults.new_kernel(node)
    repairer = engine(node)
    repairer.machine.set(signed={f"{SERIES}-{NEXT_KERNEL}": built_for} if built_for else {})

    run = simulated.repair(repairer)

    assert (run.state, words in run.message) == ("failed", True)
    assert installs_run(repairer.machine) == []


def test_the_advised_move_to_a_newer_signed_driver_needs_only_the_next_kernels_module(node):
    with_signed_modules(node)
    faults.new_kernel(node)
    made = engine(node, NEWER).plan_install()
    driver = ["nvidia-headless-no-dkms-550-server", "nvidia-utils-550-server", f"{SERIES}-{NEXT_KERNEL}"]
    assert (transactions(made)[0], made.disruption) == (driver, "reboot")


def test_a_dkms_module_that_secure_boot_rejects_is_replaced_by_the_signed_one(node):
    node.package("nvidia-driver-550-server", f"{DRIVER}-0ubuntu1")
    faults.not_loaded(node)
    secure_boot(node)
    repairer = engine(node)
    offer_two_branches(repairer.machine, **{f"{SERIES}-{KERNEL}": DRIVER})
    assert repairer.plan().repairs == ("driver_install", "driver_load")

    assert simulated.repair(repairer).state == "succeeded"

    assert {"nvidia-dkms-550-server", "nvidia-driver-550-server"}.isdisjoint(installed(node))
    assert node.facts().kernel.module.signature == "present"
    assert node.at(f"{LIB}/libcuda.so.{DRIVER}").exists()


def test_a_packaged_signed_module_does_not_vouch_for_what_dkms_would_build(node):
    node.remove(f"/usr/lib/modules/{KERNEL}/updates")
    signed_module(node, DRIVER, KERNEL)
    faults.new_kernel(node)
    secure_boot(node)
    assert f"{SERIES}-{NEXT_KERNEL}" in transactions(engine(node).plan())[0]


@pytest.mark.parametrize(
    ("present", "flavour", "series"),
    [
        (["libnvidia-compute-550", "nvidia-kernel-source-550-open"], "proprietary", "550-open"),
        (["libnvidia-compute-550", f"linux-modules-nvidia-550-{KERNEL}"], "open", "550"),
        (["libnvidia-compute-550-server", f"{SERIES}-open-{KERNEL}"], "proprietary", "550-server-open"),
        (["libnvidia-compute-550-server"], "open", "550-server-open"),
        (["libnvidia-compute-550-server"], "proprietary", "550-server"),
    ],
)
def test_the_series_follows_the_installed_packages_or_else_the_module(node, present, flavour, series):
    node.remove("/var/lib/dkms")
    node.package("nvidia-dkms-550-server", None)
    node.package("libnvidia-compute-550-server", None)
    for name in present:
        node.package(name, f"{DRIVER}-0ubuntu0.24.04.1")
    node.load(DRIVER, flavour)
    faults.new_kernel(node)
    assert transactions(engine(node).plan()) == [[f"linux-modules-nvidia-{series}-{NEXT_KERNEL}"]]
