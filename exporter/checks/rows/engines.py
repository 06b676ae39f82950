"""The catalogue's rows for Docker, Podman and CRI-O."""

from exporter.checks import conditions as on
from exporter.checks import crio, docker, oci_hook, podman
from exporter.checks.rows import kinds, row
from exporter.checks.rows.driver import DRIVER_FAULTS
from exporter.checks.rows.row import MINUTE
from exporter.checks.rows.toolkit import TOOLKIT_MISSING
from exporter.checks.verdict import Check, RepairKind
from exporter.host import engine_files, paths

DOCKER_CONFIG_BROKEN = "docker_config_broken"
DOCKER_DOWN = "docker_down"
DOCKER_RESTART_PENDING = "docker_restart_pending"
PODMAN_CDI_UNUSABLE = "podman_cdi_unusable"
OCI_HOOK_BROKEN = "oci_hook_broken"
CRIO_RUNTIME_MISSING = "crio_runtime_missing"
CRIO_DOWN = "crio_down"
CRIO_RESTART_PENDING = "crio_restart_pending"

DOCKER_FAULTS = (DOCKER_CONFIG_BROKEN, DOCKER_DOWN, DOCKER_RESTART_PENDING)
CRIO_FAULTS = (CRIO_RUNTIME_MISSING, CRIO_DOWN, CRIO_RESTART_PENDING)

RELOAD_DOCKER = RepairKind("docker", "runtime_restart", "Correct Docker's config, and keep its containers running")
# It stops every container, not only those with a GPU, so a drain does not make it harmless.
RESTART_DOCKER = RepairKind(
    "docker_restart", "drain", "Restart Docker, which stops its containers", needs_approval=True
)
CORRECT_HOOK = RepairKind("oci_hook", "none", "Correct or remove NVIDIA's OCI hook")
RESTART_CRIO = RepairKind("crio", "runtime_restart", "Correct CRI-O's config and restart it")

ROWS: tuple[Check, ...] = (
    row.check(
        DOCKER_CONFIG_BROKEN,
        "Docker cannot start on its config, or lacks a usable nvidia runtime where one is needed.",
        docker.config_broken,
        applies=(on.GPU_OR_WSL, docker.CONFIGURED),
        alert_after=10 * MINUTE,
        severity="critical",
        repair="Add or correct the nvidia runtime without losing a setting, and reload Docker.",
        repairs=(RELOAD_DOCKER,),
        depends_on=(TOOLKIT_MISSING,),
        edits=(engine_files.DOCKER_CONFIG,),
    ),
    row.check(
        DOCKER_DOWN,
        "Docker is enabled, but is not running.",
        docker.down,
        applies=(on.GPU, docker.IN_USE),
        alert_after=10 * MINUTE,
        severity="critical",
        repair="Start it, unless it was stopped on purpose.",
        repairs=(RELOAD_DOCKER,),
        depends_on=(DOCKER_CONFIG_BROKEN,),
    ),
    row.check(
        DOCKER_RESTART_PENDING,
        "The running Docker has not taken up the container toolkit, or a change to the NVIDIA runtime's config.",
        docker.restart_pending,
        applies=(on.GPU_OR_WSL, docker.IN_USE),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Reload Docker where that is enough, and restart it otherwise.",
        repairs=(RELOAD_DOCKER, RESTART_DOCKER),
        depends_on=(TOOLKIT_MISSING, DOCKER_CONFIG_BROKEN),
    ),
    row.check(
        PODMAN_CDI_UNUSABLE,
        "Podman has no CDI spec that it can read.",
        podman.cdi_unusable,
        applies=(on.GPU, podman.INSTALLED, on.LOADED),
        alert_after=10 * MINUTE,
        severity="critical",
        repair="Generate a spec that this Podman reads, where it looks for one.",
        repairs=(kinds.REGENERATE_CDI,),
        depends_on=DRIVER_FAULTS,
        edits=(paths.CDI_SPECS, engine_files.PODMAN_CONFIG),
    ),
    row.check(
        OCI_HOOK_BROKEN,
        "NVIDIA's OCI hook for Podman or CRI-O is invalid, names a program that is gone, or conflicts with CDI.",
        oci_hook.broken,
        applies=(on.GPU, oci_hook.PRESENT),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Remove it where containers can do without it, and correct it otherwise.",
        repairs=(CORRECT_HOOK,),
        depends_on=(TOOLKIT_MISSING,),
        edits=(engine_files.OCI_HOOKS,),
    ),
    row.check(
        CRIO_RUNTIME_MISSING,
        "CRI-O cannot start on its config, or has no usable nvidia handler, OCI hook or CDI spec.",
        crio.runtime_missing,
        applies=(on.GPU, crio.IN_USE),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Add or correct the handler in a drop-in, and restart CRI-O.",
        repairs=(RESTART_CRIO,),
        depends_on=(TOOLKIT_MISSING,),
        edits=(engine_files.CRIO_CONFIG,),
    ),
    row.check(
        CRIO_DOWN,
        "CRI-O is enabled, but is not running or not ready.",
        crio.down,
        applies=(on.GPU, crio.IN_USE),
        alert_after=10 * MINUTE,
        severity="critical",
        impact="deferrable",
        repair="Restart it, unless it was stopped on purpose.",
        repairs=(RESTART_CRIO,),
        depends_on=(CRIO_RUNTIME_MISSING,),
    ),
    row.check(
        CRIO_RESTART_PENDING,
        "The running CRI-O has not taken up a change to the NVIDIA runtime's config.",
        crio.restart_pending,
        applies=(on.GPU, crio.IN_USE),
        alert_after=30 * MINUTE,
        severity="warning",
        repair="Restart the service.",
        repairs=(RESTART_CRIO,),
        depends_on=(CRIO_RUNTIME_MISSING,),
    ),
)
