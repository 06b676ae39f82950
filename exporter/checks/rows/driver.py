"""The catalogue's rows for the driver, and the packages that it comes from."""

from exporter.checks import conditions as on
from exporter.checks import driver
from exporter.checks.rows import kinds, row
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check
from exporter.host import paths

DRIVER_NOT_LOADED = "driver_not_loaded"
DRIVER_VERSION_MISMATCH = "driver_version_mismatch"
DRIVER_FILES_MISSING = "driver_files_missing"
DRIVER_UNSUPPORTED = "driver_unsupported"
DRIVER_NOT_EXPECTED = "driver_not_expected"
NEXT_BOOT_WITHOUT_DRIVER = "next_boot_without_driver"
NOUVEAU_BOUND = "nouveau_bound"
PACKAGES_BROKEN = "packages_broken"

DRIVER_FAULTS = (DRIVER_NOT_LOADED, DRIVER_VERSION_MISMATCH, DRIVER_FILES_MISSING)  # the driver does not work now
WRONG_DRIVER = (DRIVER_UNSUPPORTED, DRIVER_NOT_EXPECTED)  # another driver has to take its place

_DRIVER = (on.GPU, on.OWN_DRIVER)
_DRIVER_FILES = (paths.REPOSITORIES, paths.NOUVEAU, *row.AFTER_LOADING)

ROWS: tuple[Check, ...] = (
    row.check(
        DRIVER_NOT_LOADED,
        "A supported GPU is on the bus, and its driver is not loaded.",
        driver.not_loaded,
        applies=(on.COMPUTE_GPU, on.DRIVER_POD_AT_REST),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="urgent",
        repair="Load the module; else build it; else install the driver.",
        repairs=(
            kinds.LOAD_DRIVER,
            kinds.BUILD_MODULE,
            kinds.INSTALL_DRIVER,
            kinds.BLACKLIST_NOUVEAU,
            kinds.START_FABRIC_MANAGER,
            kinds.REBOOT,
            kinds.RESTART_DRIVER_POD,
        ),
        depends_on=(DRIVER_UNSUPPORTED,),
        edits=_DRIVER_FILES,
    ),
    row.check(
        DRIVER_VERSION_MISMATCH,
        "The loaded module and the libraries differ, so no new CUDA process can start.",
        driver.version_mismatch,
        applies=(on.DRIVER_IN_USE,),
        alert_after=5 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Reload or reboot if the module on disk matches the libraries; else reinstall first.",
        repairs=(
            kinds.RELOAD_DRIVER,
            kinds.BUILD_MODULE,
            kinds.INSTALL_DRIVER,
            kinds.START_FABRIC_MANAGER,
            kinds.REBOOT,
            kinds.RESTART_DRIVER_POD,
        ),
        edits=_DRIVER_FILES,
    ),
    row.check(
        DRIVER_FILES_MISSING,
        "libcuda.so.1, libnvidia-ml.so.1 or the running kernel's module is gone.",
        driver.files_missing,
        applies=(on.GPU,),
        alert_after=5 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Reinstall the same version.",
        repairs=(
            kinds.BUILD_MODULE,
            kinds.INSTALL_DRIVER,
            kinds.LOAD_DRIVER,
            kinds.START_FABRIC_MANAGER,
            kinds.REBOOT,
            kinds.RESTART_DRIVER_POD,
        ),
        edits=_DRIVER_FILES,
    ),
    row.check(
        DRIVER_UNSUPPORTED,
        "The driver's branch or module flavour cannot drive these GPUs.",
        driver.unsupported,
        applies=(on.ANY_GPU,),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Install a driver that can.",
        repairs=(kinds.INSTALL_DRIVER, kinds.LOAD_DRIVER, kinds.START_FABRIC_MANAGER, kinds.REBOOT),
        edits=_DRIVER_FILES,
        command_line_only=True,
    ),
    row.check(
        DRIVER_NOT_EXPECTED,
        "The driver's version differs from --expect.driver.",
        driver.not_expected,
        applies=(on.GPU, on.EXPECT_DRIVER),
        alert_after=60 * MINUTE,
        severity="warning",
        repair="Install that version.",
        repairs=(kinds.INSTALL_DRIVER, kinds.LOAD_DRIVER, kinds.START_FABRIC_MANAGER, kinds.REBOOT),
        edits=_DRIVER_FILES,
        command_line_only=True,
    ),
    row.check(
        NEXT_BOOT_WITHOUT_DRIVER,
        "The kernel that boots next has no fitting module, or its module would not work.",
        driver.next_boot,
        applies=_DRIVER,
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Build the module with DKMS, install Ubuntu's signed one, or rebuild a stale initramfs.",
        repairs=(kinds.BUILD_MODULE, kinds.INSTALL_DRIVER),
        edits=(paths.UDEV_RULE,),
    ),
    row.check(
        NOUVEAU_BOUND,
        "One of the kernel's own drivers holds a GPU: nouveau, nova or nvidiafb.",
        driver.nouveau_bound,
        applies=(driver.GPU_OR_STUB,),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Blacklist it, rebuild the initramfs and reboot.",
        repairs=(kinds.BLACKLIST_NOUVEAU, kinds.START_FABRIC_MANAGER, kinds.REBOOT),
        edits=(paths.NOUVEAU, *row.AFTER_LOADING),
    ),
    row.check(
        PACKAGES_BROKEN,
        "dpkg has half-installed packages, or was interrupted.",
        driver.packages_broken,
        applies=(on.GPU, on.DPKG),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="None. It blocks every repair that installs a package.",
        repairs=row.NO_REPAIR,
    ),
)
