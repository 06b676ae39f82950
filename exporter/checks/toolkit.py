"""Judges the container toolkit and the links under /dev/char, and tells in which way containers use the toolkit."""

import shlex

from exporter.checks import commands
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import paths, versions
from exporter.host.facts import Facts, known, maybe
from exporter.host.packages import toolkit_packages
from exporter.host.root import UnreadableError

NOT_INSTALLED = "no container toolkit is installed"
_FIRST_WITH_CTK = (1, 10)
_FIRST_JIT_CDI = (1, 18)
_DOCKER_PREFERS_CDI = (29, 2)
# Few distributions package the toolkit, so a bare install command would find nothing.
_INSTALL = (
    "Run `nvidia-gpu-remediator apply toolkit_missing`, which adds NVIDIA's repository if that is needed "
    "and installs nvidia-container-toolkit."
)
_LEAVE_THE_HOOK = (
    "Start them with CDI devices, or on the nvidia runtime of toolkit 1.18 or later. Until then, pass /dev/nvidia* "
    "to them as devices too (the device plugin's PASS_DEVICE_SPECS)."
)


def missing(facts: Facts) -> Verdict:
    if is_installed(facts):
        return passed("the container toolkit is installed")
    if _is_only_a_hook(facts):
        return passed("the container toolkit is installed, in a release that has only the hook")
    packages = maybe(facts.packages)
    damaged = toolkit_packages(packages) if packages else []
    if not damaged and _podman_came_unasked(facts):
        return skipped("Podman came with the system, and shows no sign of use")
    # Podman on its own may well run containers that need no GPU.
    verdict = warned if known(facts.runtimes) == ("podman",) and not damaged else failed
    return verdict(
        f"this node has {' and '.join(known(facts.runtimes))}, but no NVIDIA container toolkit",
        commands.reinstall(facts, damaged) if damaged else _INSTALL,
        ["neither nvidia-ctk nor nvidia-container-runtime is on the system's path"],
    )


def _is_only_a_hook(facts: Facts) -> bool:
    """An old toolkit has no nvidia-ctk, and its runtime is another package. `docker run --gpus` needs neither."""
    engines = maybe(facts.engines)
    if engines is None or not () < release(facts) < _FIRST_WITH_CTK or facts.containerd is not None:
        return False
    docker = maybe(engines.docker)
    return bool(engines.hook_program or (docker and docker.hook))


def _podman_came_unasked(facts: Facts) -> bool:
    """The RHEL family installs it by default, also on nodes that only run batch jobs."""
    system = maybe(facts.system)
    if not (system and system.family == "rhel" and root_runs_no_containers(facts)):
        return False
    podman = known(known(facts.engines).podman)
    return podman is not None and not podman.has_users


def root_runs_no_containers(facts: Facts) -> bool:
    """Return whether Podman is the only runtime, and nothing shows that root has ever used it."""
    engines = maybe(facts.engines)
    podman = maybe(engines.podman) if engines and known(facts.runtimes) == ("podman",) else None
    return bool(podman and not podman.has_storage and not podman.wants_gpu)


def version_mismatch(facts: Facts) -> Verdict:
    packages = toolkit_packages(known(facts.packages))
    if not packages:
        return skipped("no toolkit package is installed")
    found = sorted({package.version for package in packages}, key=versions.sort_key)
    if len(found) == 1:
        return passed(f"the toolkit's packages are all {found[0]}")
    newest = next(package.full_version for package in packages if package.version == found[-1])
    return failed(
        f"the toolkit's packages disagree: {' and '.join(found)}",
        commands.install(facts, [commands.pinned(facts, package.name, newest) for package in packages]),
        [f"{package.name} is {package.version}" for package in packages],
    )


def not_expected(facts: Facts) -> Verdict:
    packages, wanted = toolkit_packages(known(facts.packages)), facts.expected.toolkit
    if not packages:
        if is_installed(facts):
            raise UnreadableError("the toolkit comes from no package, so nothing tells its version")
        return skipped(NOT_INSTALLED)
    if versions.satisfies(packages[0].version, wanted):
        return passed(f"toolkit {packages[0].version} is as expected")
    fix = f"Install toolkit {wanted}, or correct --expect.toolkit."
    return failed(f"the toolkit is {packages[0].version}, but {wanted} is expected", fix)


def dev_char_links_missing(facts: Facts) -> Verdict:
    devices = known(facts.missing_dev_links)
    if devices and not is_installed(facts):
        return skipped(NOT_INSTALLED)
    if devices:
        fix = shlex.join(commands.CREATE_DEV_CHAR_LINKS)
        return failed(
            f"/dev/char lacks {counted(len(devices), 'link')}: a daemon-reload would cut containers off their GPUs",
            fix if known(facts.toolkit).uvm_registered else f"modprobe nvidia-uvm && {fix}",
            [f"no /dev/char/{device.major}:{device.minor} for {device.path}" for device in devices],
        )
    toolkit = maybe(facts.toolkit)
    if devices is not None and toolkit and maybe(toolkit.old_udev_rule):
        summary = f"{paths.DEV_CHAR_RULE} makes no links at boot, where it runs before nvidia-uvm is loaded"
        return warned(summary, "nvidia-gpu-remediator apply dev_char_links_missing")
    if exposed := cut_off_by_a_reload(facts):
        summary = (
            f"a daemon-reload would cut {counted(len(exposed), 'container')} off the GPUs that the legacy hook gave"
        )
        return warned(summary, _LEAVE_THE_HOOK, [f"container {name} is in a cgroup of systemd's" for name in exposed])
    if devices is None:
        return skipped("no container runtime on this node needs the links")
    return passed("every NVIDIA device has its link in /dev/char")


def cut_off_by_a_reload(facts: Facts) -> list[str]:
    """Return the running containers that a daemon-reload cuts off their GPUs, whatever links there are."""
    toolkit = maybe(facts.toolkit)
    hooked = maybe(toolkit.hooked_containers) if toolkit else None
    return [container.id for container in hooked or () if container.systemd_cgroup and not container.lists_devices]


def is_installed(facts: Facts) -> bool:
    toolkit = known(facts.toolkit)
    return bool(toolkit.ctk or toolkit.runtime)


def release(facts: Facts) -> tuple[int, ...]:
    """Return the toolkit's version as numbers; empty if no package tells it."""
    packages = maybe(facts.packages)
    installed = toolkit_packages(packages) if packages else []
    return versions.numbers(installed[0].version) if installed else ()


def mode(facts: Facts) -> str:
    """Return the mode in which the nvidia runtime works, with `auto` resolved; "" if that cannot be told."""
    toolkit = maybe(facts.toolkit)
    configured = maybe(toolkit.mode) if toolkit else None
    if toolkit is None or configured != "auto":
        return configured or ""
    config = maybe(toolkit.config)
    if config and config.tegra:
        return "csv"
    if not release(facts):
        return ""
    return "jit-cdi" if release(facts) >= _FIRST_JIT_CDI else "legacy"


def runs_for_containers(facts: Facts) -> bool:
    """Return whether an engine may run NVIDIA's runtime or hook. Podman does so only if it is set up to."""
    runtimes = known(facts.runtimes)
    if runtimes != ("podman",):
        return bool(runtimes)
    engines = known(facts.engines)
    podman = known(engines.podman)
    return bool(maybe(engines.hooks) or (podman and maybe(podman.on_nvidia_runtime)))


def uses_legacy_hook(facts: Facts) -> bool:
    """Return whether containers get their GPUs from nvidia-container-cli.

    In `auto` mode, `docker run --gpus` and an OCI hook do so with any toolkit, until Docker prefers a CDI spec.
    """
    if mode(facts) in ("legacy", "csv") or known(facts.toolkit).mode != "auto":
        return mode(facts) == "legacy"
    engines, cdi = known(facts.engines), maybe(facts.cdi)
    docker = maybe(engines.docker)
    if maybe(engines.hooks):
        return True
    if docker is None or not docker.hook:
        return False
    return not (cdi and cdi.specs and versions.numbers(docker.version) >= _DOCKER_PREFERS_CDI)
