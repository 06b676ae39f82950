"""Every check and every kind of repair, once.

The metrics, `doctor` and the planner read these rows. `make generate` writes the alert rules, the chart's values and
the tables in the docs from them. docs/architecture.md has the recipe for adding a row.
"""

from collections.abc import Callable

from exporter.checks import conditions as on
from exporter.checks import containerd, driver, fabric, gpus, toolkit
from exporter.checks.verdict import DISRUPTIONS, Check, Condition, Disruption, Repairer, RepairKind, Severity, Verdict
from exporter.host import paths
from exporter.host.facts import Facts

DRIVER_NOT_LOADED = "driver_not_loaded"
DRIVER_VERSION_MISMATCH = "driver_version_mismatch"
DRIVER_FILES_MISSING = "driver_files_missing"
DRIVER_UNSUPPORTED = "driver_unsupported"
DRIVER_NOT_EXPECTED = "driver_not_expected"
NEXT_BOOT_WITHOUT_DRIVER = "next_boot_without_driver"
NOUVEAU_BOUND = "nouveau_bound"
PACKAGES_BROKEN = "packages_broken"
TOOLKIT_MISSING = "toolkit_missing"
TOOLKIT_VERSION_MISMATCH = "toolkit_version_mismatch"
TOOLKIT_NOT_EXPECTED = "toolkit_not_expected"
CDI_STALE = "cdi_stale"
DEV_CHAR_LINKS_MISSING = "dev_char_links_missing"
CONTAINERD_RUNTIME_MISSING = "containerd_runtime_missing"
CONTAINERD_TEMPLATE_BARE = "containerd_template_bare"
CONTAINERD_RESTART_PENDING = "containerd_restart_pending"
FABRIC_MANAGER_MISSING = "fabric_manager_missing"
FABRIC_MANAGER_MISMATCH = "fabric_manager_mismatch"
FABRIC_MANAGER_DOWN = "fabric_manager_down"
FABRIC_NOT_READY = "fabric_not_ready"
GPU_MISSING = "gpu_missing"
GPU_NEEDS_RESET = "gpu_needs_reset"
GPU_NEEDS_REBOOT = "gpu_needs_reboot"
GPU_NEEDS_REPLACEMENT = "gpu_needs_replacement"

DRIVER_FAULTS = (DRIVER_NOT_LOADED, DRIVER_VERSION_MISMATCH, DRIVER_FILES_MISSING)  # the driver does not work now
WRONG_DRIVER = (DRIVER_UNSUPPORTED, DRIVER_NOT_EXPECTED)  # another driver has to take its place
TOOLKIT_FAULTS = (TOOLKIT_MISSING, TOOLKIT_VERSION_MISMATCH, TOOLKIT_NOT_EXPECTED)
CONTAINERD_FAULTS = (CONTAINERD_RUNTIME_MISSING, CONTAINERD_TEMPLATE_BARE, CONTAINERD_RESTART_PENDING)
FABRIC_FAULTS = (FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH, FABRIC_MANAGER_DOWN, FABRIC_NOT_READY)
GPU_FAULTS = (GPU_MISSING, GPU_NEEDS_RESET, GPU_NEEDS_REBOOT)  # a reset or a reboot may clear them

REPAIR_KINDS = {
    "cdi": RepairKind("none", "Regenerate the CDI spec"),
    "dev_char_links": RepairKind("none", "Create the links in /dev/char"),
    "toolkit": RepairKind("none", "Install or align the container toolkit"),
    "containerd": RepairKind("runtime_restart", "Correct containerd's config and restart it"),
    "driver_load": RepairKind("drain", "Load the driver"),
    "driver_build": RepairKind("none", "Build the kernel module"),
    "driver_install": RepairKind("drain", "Install or reinstall the driver", needs_approval=True),
    "driver_reload": RepairKind("drain", "Reload the driver"),
    "nouveau": RepairKind("reboot", "Blacklist nouveau"),
    "fabric_manager": RepairKind("drain", "Install or restart Fabric Manager"),
    "gpu_reset": RepairKind("drain", "Reset a GPU"),
    "reboot": RepairKind("reboot", "Reboot the node", needs_approval=True),
    "quarantine": RepairKind("drain", "Keep the node out of service"),
}
NO_REPAIR: tuple[str, ...] = ()

_MINUTE = 60
_DRIVER = (on.GPU, on.OWN_DRIVER)
_TOOLKIT = (on.GPU, on.OWN_TOOLKIT)
_FABRIC = (on.GPU, on.OWN_DRIVER, on.FABRIC)
# The links in /dev/char are made before any package is installed, since a package's script can make systemd reload.
_PACKAGE_FILES = (paths.REPOSITORIES, paths.UDEV_RULE)
# A driver that is loaded anew can give its devices other numbers, and Fabric Manager has to be started again.
_AFTER_LOADING = (paths.UDEV_RULE, paths.CDI_SPECS, paths.IB_UMAD)
_DRIVER_FILES = (paths.REPOSITORIES, paths.NOUVEAU, *_AFTER_LOADING)


def _check(
    name: str,
    meaning: str,
    judge: Callable[[Facts], Verdict],
    *,
    applies: tuple[Condition, ...],
    alert_after: int,
    severity: Severity,
    repair: str,
    repairs: tuple[str, ...],
    depends_on: tuple[str, ...] = (),
    edits: tuple[paths.Files, ...] = (),
    command_line_only: bool = False,
    settles: bool = True,
) -> Check:
    """Build a row. Its disruption, and whose job the repair is, follow from `repairs`, which has no default."""
    costs: list[Disruption] = ["none", *(REPAIR_KINDS[kind].disruption for kind in repairs)]
    disruption = max(costs, key=DISRUPTIONS.index)
    repairer: Repairer = "command_line" if command_line_only else "automatic"
    return Check(
        name=name,
        meaning=meaning,
        judge=judge,
        applies=applies,
        alert_after=alert_after,
        severity=severity,
        repair=repair,
        disruption=disruption,
        repairer=repairer if repairs else "person",
        settles=settles,
        repairs=repairs,
        depends_on=depends_on,
        edits=edits,
    )


CHECKS = (
    _check(
        DRIVER_NOT_LOADED,
        "A supported GPU is on the bus, and its driver is not loaded.",
        driver.not_loaded,
        applies=(on.COMPUTE_GPU,),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Load the module; else build it; else install the driver.",
        repairs=("driver_load", "driver_build", "driver_install", "nouveau", "fabric_manager", "reboot"),
        depends_on=(DRIVER_UNSUPPORTED,),
        edits=_DRIVER_FILES,
    ),
    _check(
        DRIVER_VERSION_MISMATCH,
        "The loaded module and the libraries differ, so no new CUDA process can start.",
        driver.version_mismatch,
        applies=(*_DRIVER, on.LOADED),
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Reload or reboot if the module on disk matches the libraries; else reinstall first.",
        repairs=("driver_reload", "driver_build", "driver_install", "fabric_manager", "reboot"),
        edits=_DRIVER_FILES,
    ),
    _check(
        DRIVER_FILES_MISSING,
        "libcuda.so.1, libnvidia-ml.so.1 or the running kernel's module is gone.",
        driver.files_missing,
        applies=_DRIVER,
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Reinstall the same version.",
        repairs=("driver_build", "driver_install", "driver_load", "fabric_manager", "reboot"),
        edits=_DRIVER_FILES,
    ),
    _check(
        DRIVER_UNSUPPORTED,
        "The driver's branch or module flavour cannot drive these GPUs.",
        driver.unsupported,
        applies=(on.ANY_GPU, on.OWN_DRIVER),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Install a driver that can.",
        repairs=("driver_install", "driver_load", "fabric_manager", "reboot"),
        edits=_DRIVER_FILES,
        command_line_only=True,
    ),
    _check(
        DRIVER_NOT_EXPECTED,
        "The driver's version differs from --expect.driver.",
        driver.not_expected,
        applies=(on.GPU, on.EXPECT_DRIVER),
        alert_after=60 * _MINUTE,
        severity="warning",
        repair="Install that version.",
        repairs=("driver_install", "driver_load", "fabric_manager", "reboot"),
        edits=_DRIVER_FILES,
        command_line_only=True,
    ),
    _check(
        NEXT_BOOT_WITHOUT_DRIVER,
        "The kernel that boots next has no fitting module, or Secure Boot would reject it.",
        driver.next_boot,
        applies=_DRIVER,
        alert_after=30 * _MINUTE,
        severity="warning",
        repair="Install the headers and build the module with DKMS. Signing is a person's job.",
        repairs=("driver_build", "driver_install"),
        edits=(paths.UDEV_RULE,),
    ),
    _check(
        NOUVEAU_BOUND,
        "The nouveau driver holds a GPU.",
        driver.nouveau_bound,
        applies=(on.GPU,),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Blacklist nouveau, rebuild the initramfs and reboot.",
        repairs=("nouveau", "fabric_manager", "reboot"),
        edits=(paths.NOUVEAU, *_AFTER_LOADING),
    ),
    _check(
        PACKAGES_BROKEN,
        "dpkg has half-installed packages, or was interrupted.",
        driver.packages_broken,
        applies=(on.GPU, on.DPKG),
        alert_after=30 * _MINUTE,
        severity="warning",
        repair="None. It blocks every repair that installs a package.",
        repairs=NO_REPAIR,
    ),
    _check(
        TOOLKIT_MISSING,
        "The node has a container runtime, but no NVIDIA container toolkit.",
        toolkit.missing,
        applies=(*_TOOLKIT, on.RUNTIME),
        alert_after=15 * _MINUTE,
        severity="critical",
        repair="Install the toolkit.",
        repairs=("toolkit",),
        edits=_PACKAGE_FILES,
    ),
    _check(
        TOOLKIT_VERSION_MISMATCH,
        "The container toolkit's packages have different versions.",
        toolkit.version_mismatch,
        applies=_TOOLKIT,
        alert_after=30 * _MINUTE,
        severity="warning",
        repair="Bring them to one version.",
        repairs=("toolkit",),
        edits=_PACKAGE_FILES,
    ),
    _check(
        TOOLKIT_NOT_EXPECTED,
        "The container toolkit's version differs from --expect.toolkit.",
        toolkit.not_expected,
        applies=(*_TOOLKIT, on.EXPECT_TOOLKIT),
        alert_after=60 * _MINUTE,
        severity="warning",
        repair="Install that version.",
        repairs=("toolkit",),
        edits=_PACKAGE_FILES,
        command_line_only=True,
    ),
    _check(
        CDI_STALE,
        "The CDI spec in force no longer matches the node, cannot be parsed or conflicts with another.",
        toolkit.cdi_stale,
        applies=(*_TOOLKIT, on.OWN_DRIVER, on.LOADED),
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Regenerate it, through its owner if it has one.",
        repairs=("cdi",),
        depends_on=(*DRIVER_FAULTS, TOOLKIT_MISSING),
        edits=(paths.CDI_SPECS,),
    ),
    _check(
        DEV_CHAR_LINKS_MISSING,
        "A systemd daemon-reload would cut running containers off their GPUs.",
        toolkit.dev_char_links_missing,
        applies=(*_TOOLKIT, on.OWN_DRIVER, on.LOADED),
        alert_after=30 * _MINUTE,
        severity="warning",
        repair="Create the links in /dev/char, and a udev rule that keeps them.",
        repairs=("dev_char_links",),
        edits=(paths.UDEV_RULE,),
    ),
    _check(
        CONTAINERD_RUNTIME_MISSING,
        "containerd's config has no usable nvidia handler.",
        containerd.runtime_missing,
        applies=(*_TOOLKIT, on.CONTAINERD),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Add the handler without losing a setting, and restart containerd.",
        repairs=("containerd", "toolkit"),
        depends_on=(TOOLKIT_MISSING,),
        edits=(paths.CONTAINERD_CONFIG, *_PACKAGE_FILES),
    ),
    _check(
        CONTAINERD_TEMPLATE_BARE,
        "K3s or RKE2 has, or still runs on, a two-line template in place of its containerd config.",
        containerd.template_bare,
        applies=(on.GPU, on.RANCHER),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Remove the template, and restart once.",
        repairs=("containerd",),
        edits=(paths.CONTAINERD_CONFIG,),
        settles=False,
    ),
    _check(
        CONTAINERD_RESTART_PENDING,
        "The NVIDIA runtime's config changed after containerd started.",
        containerd.restart_pending,
        applies=(*_TOOLKIT, on.CONTAINERD),
        alert_after=30 * _MINUTE,
        severity="warning",
        repair="Restart the service.",
        repairs=("containerd",),
        depends_on=(CONTAINERD_RUNTIME_MISSING,),
        edits=(paths.CONTAINERD_CONFIG,),
    ),
    _check(
        FABRIC_MANAGER_MISSING,
        "An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm.",
        fabric.manager_missing,
        applies=_FABRIC,
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Install it at the driver's exact version, and start it.",
        repairs=("fabric_manager",),
        depends_on=DRIVER_FAULTS,
        edits=(paths.IB_UMAD, paths.UDEV_RULE),
    ),
    _check(
        FABRIC_MANAGER_MISMATCH,
        "Fabric Manager's version differs from the driver's.",
        fabric.manager_mismatch,
        applies=_FABRIC,
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Install it at the driver's exact version, and start it.",
        repairs=("fabric_manager",),
        depends_on=DRIVER_FAULTS,
        edits=(paths.IB_UMAD, paths.UDEV_RULE),
    ),
    _check(
        FABRIC_MANAGER_DOWN,
        "Fabric Manager is installed, but not running.",
        fabric.manager_down,
        applies=(*_FABRIC, on.LOADED),
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Start it.",
        repairs=("fabric_manager",),
        depends_on=(*DRIVER_FAULTS, FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH),
        edits=(paths.IB_UMAD,),
    ),
    _check(
        FABRIC_NOT_READY,
        "A GPU's fabric is not both Completed and Success.",
        fabric.not_ready,
        applies=(on.GPU, on.LOADED),
        alert_after=10 * _MINUTE,
        severity="critical",
        repair="Restart Fabric Manager once; then it is a person's job.",
        repairs=("fabric_manager",),
        depends_on=(FABRIC_MANAGER_MISSING, FABRIC_MANAGER_MISMATCH),
        edits=(paths.IB_UMAD,),
    ),
    _check(
        GPU_MISSING,
        "Fewer GPUs work than the bus shows, or than are expected.",
        gpus.missing,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=5 * _MINUTE,
        severity="critical",
        repair="Reboot once; then it is a person's job.",
        repairs=("fabric_manager", "reboot"),
        edits=_AFTER_LOADING,
    ),
    _check(
        GPU_NEEDS_RESET,
        "An unresolved Xid, a pending remap or the driver says that a GPU must be reset.",
        gpus.needs_reset,
        applies=(on.GPU,),
        alert_after=_MINUTE,
        severity="critical",
        repair="Reset the GPU; if that fails, reboot.",
        repairs=("gpu_reset", "fabric_manager", "reboot"),
        depends_on=DRIVER_FAULTS,
        edits=_AFTER_LOADING,
        settles=False,
    ),
    _check(
        GPU_NEEDS_REBOOT,
        "An unresolved Xid or the driver says that the node must reboot.",
        gpus.needs_reboot,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=_MINUTE,
        severity="critical",
        repair="Reboot.",
        repairs=("fabric_manager", "reboot"),
        edits=_AFTER_LOADING,
        settles=False,
    ),
    _check(
        GPU_NEEDS_REPLACEMENT,
        "A GPU could not remap a memory row, or its repairs have used up their attempts.",
        gpus.needs_replacement,
        applies=(on.GPU_NOW_OR_BEFORE,),
        alert_after=_MINUTE,
        severity="critical",
        repair="Quarantine the node, with the GPU's serial and the evidence.",
        repairs=("quarantine",),
        settles=False,
    ),
)
BY_NAME = {check.name: check for check in CHECKS}
