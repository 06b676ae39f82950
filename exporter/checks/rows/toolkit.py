"""The catalogue's rows for the container toolkit, its CDI spec and the links in /dev/char."""

from exporter.checks import cdi, toolkit, toolkit_config
from exporter.checks import conditions as on
from exporter.checks.rows import kinds, row
from exporter.checks.rows.driver import DRIVER_FAULTS
from exporter.checks.rows.row import MINUTE
from exporter.checks.verdict import Check, RepairKind
from exporter.host import paths

TOOLKIT_MISSING = "toolkit_missing"
TOOLKIT_VERSION_MISMATCH = "toolkit_version_mismatch"
TOOLKIT_NOT_EXPECTED = "toolkit_not_expected"
TOOLKIT_CONFIG_BROKEN = "toolkit_config_broken"
CDI_STALE = "cdi_stale"
DEV_CHAR_LINKS_MISSING = "dev_char_links_missing"

TOOLKIT_FAULTS = (TOOLKIT_MISSING, TOOLKIT_VERSION_MISMATCH, TOOLKIT_NOT_EXPECTED)

INSTALL_AFTER_DRAIN = RepairKind(
    "toolkit_drain", "drain", "Install or align the container toolkit while containers depend on its legacy hook"
)
CORRECT_CONFIG = RepairKind("toolkit_config", "none", "Correct the container toolkit's config.toml")

_INSTALLS = (kinds.INSTALL_TOOLKIT, INSTALL_AFTER_DRAIN)
_TOOLKIT = (on.GPU, on.OWN_TOOLKIT)

ROWS: tuple[Check, ...] = (
    row.check(
        TOOLKIT_MISSING,
        "The node has a container runtime, but no NVIDIA container toolkit.",
        toolkit.missing,
        applies=(on.GPU_OR_WSL, on.OWN_TOOLKIT, on.RUNTIME),
        alert_after=15 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Install the toolkit.",
        repairs=_INSTALLS,
        edits=row.PACKAGE_FILES,
    ),
    row.check(
        TOOLKIT_VERSION_MISMATCH,
        "The container toolkit's packages have different versions.",
        toolkit.version_mismatch,
        applies=_TOOLKIT,
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Bring them to one version.",
        repairs=_INSTALLS,
        edits=row.PACKAGE_FILES,
    ),
    row.check(
        TOOLKIT_NOT_EXPECTED,
        "The container toolkit's version differs from --expect.toolkit.",
        toolkit.not_expected,
        applies=(*_TOOLKIT, on.EXPECT_TOOLKIT),
        alert_after=60 * MINUTE,
        severity="warning",
        repair="Install that version.",
        repairs=_INSTALLS,
        edits=row.PACKAGE_FILES,
        command_line_only=True,
    ),
    row.check(
        TOOLKIT_CONFIG_BROKEN,
        "The container toolkit's config.toml cannot be loaded, or has a setting that keeps containers from their GPUs.",
        toolkit_config.broken,
        applies=(*_TOOLKIT, on.RUNTIME),
        alert_after=15 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Correct the setting, where its right value is certain.",
        repairs=(CORRECT_CONFIG,),
        edits=(paths.Files("the container toolkit's config.toml", (paths.TOOLKIT_CONFIG,)),),
    ),
    row.check(
        CDI_STALE,
        "The CDI spec no longer matches the node, cannot be parsed, conflicts with another, or is needed and missing.",
        cdi.stale,
        applies=(*_TOOLKIT, on.OWN_DRIVER, on.LOADED),
        alert_after=5 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Regenerate it, through its owner if it has one.",
        repairs=(kinds.REGENERATE_CDI,),
        depends_on=(*DRIVER_FAULTS, TOOLKIT_MISSING),
        edits=(paths.CDI_SPECS,),
    ),
    row.check(
        DEV_CHAR_LINKS_MISSING,
        "A systemd daemon-reload would cut running containers off their GPUs.",
        toolkit.dev_char_links_missing,
        applies=(*_TOOLKIT, on.OWN_DRIVER, on.LOADED),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Create the links in /dev/char, and a udev rule that keeps them.",
        repairs=(kinds.CREATE_LINKS,),
        edits=(paths.UDEV_RULE,),
    ),
)
