"""Docker: does it run, would it start again, and can the daemon that runs give a container a GPU?

`docker run --gpus` needs only the toolkit's hook, which dockerd looks for once, as it starts. NVIDIA's runtime is a
second way, and is asked for only where something uses it.
"""

from exporter.checks.verdict import Condition, Verdict, counted, failed, passed, skipped, warned
from exporter.host import versions
from exporter.host.docker import HOOK_PACKAGE, UNIT
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.engines import NVIDIA, Docker, DockerConfig, DockerDaemon, OciRuntime, nvidia_runtime

RELOAD, RESTART = "systemctl reload docker", "systemctl restart docker"

_CDI_BY_DEFAULT = (28, 2)


def find(facts: Facts) -> Docker | None:
    return known(known(facts.engines).docker)


def of(facts: Facts) -> Docker:
    docker = find(facts)
    assert docker is not None  # the row's conditions have seen to it
    return docker


def _why_not_in_use(facts: Facts) -> str:
    if "docker" not in known(facts.runtimes):
        return "Docker is not installed"
    docker, other = find(facts), known(facts.engines).other_docker
    if docker and (docker.service.running or docker.daemon):
        return ""
    if other:
        return f"this node runs a {other} Docker, which has a config of its own"
    return "" if docker and (docker.enabled or docker.on_demand) else f"{UNIT} is neither running nor enabled"


def _why_without_config(facts: Facts) -> str:
    engines = maybe(facts.engines)
    return "" if engines and engines.docker_reads_instead else _why_not_in_use(facts)


IN_USE = Condition("Docker", _why_not_in_use)
CONFIGURED = Condition("Docker", _why_without_config)


def down(facts: Facts) -> Verdict:
    docker = of(facts)
    if daemon := known(docker.daemon):
        return passed(f"Docker {daemon.version} answers")
    if docker.service.running:
        return passed(f"{UNIT} runs; there is no socket here to ask it on")
    if docker.service.running is None:
        return skipped(f"nothing tells whether {UNIT} runs")
    if docker.on_demand:
        return skipped("Docker is stopped, and its first client starts it")
    if is_bystander(facts):
        return skipped("Docker is stopped, and another runtime runs this node's pods")
    config = maybe(docker.config)
    if cause := config and why_it_cannot_start(docker, config):
        return failed(f"Docker is not running, and cannot start: {cause}", "Repair docker_config_broken first.")
    return failed(f"{UNIT} is enabled, but not running", "systemctl start docker")


def config_broken(facts: Facts) -> Verdict:
    if not _why_not_in_use(facts) and (fault := _config_fault(facts)):
        return warned(*fault) if is_bystander(facts) else failed(*fault)
    if path := known(facts.engines).docker_reads_instead:
        return warned(
            f"the nvidia runtime stands in {Docker.config_path}, but this Docker reads {path}",
            f"Move it to {path} and restart that Docker, or remove it.",
        )
    return passed("Docker's config is usable")


def _config_fault(facts: Facts) -> tuple[str, str] | None:
    """Return the summary and the fix."""
    docker = of(facts)
    config = known(docker.config)
    then = f", then run: {RELOAD if docker.service.running else 'systemctl start docker'}"
    if cause := why_it_cannot_start(docker, config):
        return f"Docker cannot start or reload: {cause}", f"Correct {docker.config_path}{then}"
    if runtime := runtime_without_program(config):
        summary = f"Docker's runtime {runtime.name} runs {runtime.path or 'no path'}, which is not there"
        return summary, f"Install that program, or correct its path in {runtime.source or UNIT}{then}"
    if leftover := leftover_toolkit(facts):
        return leftover, f"Install the container toolkit, and set the runtime's path to its program{then}"
    if need := why_it_needs_the_runtime(facts):
        return f"Docker has no nvidia runtime, and {need}", f"Add it to {docker.config_path}{then}"
    return None


def restart_pending(facts: Facts) -> Verdict:
    docker = of(facts)
    if not docker.service.running and not docker.daemon:
        return skipped("Docker is not running")
    if started_without_hook(facts):
        verdict = warned if is_bystander(facts) else failed
        if docker.hook:
            return verdict("Docker started before the toolkit was installed, so `--gpus` finds no driver", RESTART)
        summary = "Docker started without the container toolkit; install it, then restart Docker so that `--gpus` works"
        return verdict(summary, f"Install the container toolkit, then run: {RESTART}")
    config = known(docker.config)
    if why_it_cannot_start(docker, config):
        return skipped("Docker cannot use its config: see docker_config_broken")
    daemon = known(docker.daemon)
    if daemon is None:
        if nvidia_runtime(config.runtimes) and known(docker.config_changed):
            return failed(f"{docker.config_path} changed after Docker started, and Docker cannot be asked", RELOAD)
        return passed("Docker started after the last change to the toolkit and its config")
    if lacks_cdi(config, daemon):
        return failed(f"{docker.config_path} turns CDI on, but the running Docker has it off", RESTART)
    if difference := difference_from(config, daemon):
        return failed(f"the running Docker {difference}, unlike {docker.config_path}", RELOAD)
    if nvidia_runtime(daemon.runtimes) and not nvidia_runtime(config.runtimes):
        summary = f"the running Docker has an nvidia runtime, which {docker.config_path} no longer defines"
        return warned(summary, "Add it again, unless it is meant to go at the next restart.")
    return passed("the running Docker has taken up the toolkit and its config")


def why_it_cannot_start(docker: Docker, config: DockerConfig) -> str:
    """Return why dockerd would stop at its config, or ""."""
    if config.refused:
        return config.refused
    if default_is_undefined(config):
        return f"its default runtime is {config.default_runtime}, which {docker.config_path} does not define"
    return ""


def default_is_undefined(config: DockerConfig) -> bool:
    is_a_shim = "." in config.default_runtime  # such as io.containerd.runc.v2, which needs no definition
    return not is_a_shim and config.default_runtime not in {"runc", *(runtime.name for runtime in config.runtimes)}


def runtime_without_program(config: DockerConfig) -> OciRuntime | None:
    """Return a runtime whose program is gone, if it is NVIDIA's or the default."""
    gone = (runtime for runtime in config.runtimes if not runtime.exists)
    return next((runtime for runtime in gone if runtime.is_nvidia or runtime.name == config.default_runtime), None)


def leftover_toolkit(facts: Facts) -> str:
    """Say so if Docker runs a toolkit that the GPU Operator left behind, and that looks for the Operator's driver."""
    docker, owners = of(facts), known(facts.owners)
    runtime = nvidia_runtime(known(docker.config).runtimes)
    if not runtime or owners.toolkit or owners.driver or not known(docker.absent_driver_root):
        return ""
    return (
        f"Docker's runtime {runtime.name} is {runtime.path}, which the GPU Operator left over; "
        f"it looks for the driver in {docker.absent_driver_root}, where there is none"
    )


def why_it_needs_the_runtime(facts: Facts) -> str:
    """Return what needs NVIDIA's runtime in a Docker that lacks it, or ""."""
    docker, toolkit = of(facts), known(facts.toolkit)
    config = known(docker.config)
    if nvidia_runtime(config.runtimes):
        return ""
    if waiting := known(docker.containers_on_nvidia):
        return f"{counted(waiting, 'container')} with a restart policy cannot start without it"
    if docker.runs_pods and not known(facts.owners).toolkit:
        return "the pods that it runs cannot get a GPU without it"
    if not toolkit.runtime or is_bystander(facts) or _has_cdi_devices(facts, docker, config):
        return ""
    if docker.hook and toolkit.mode in ("cdi", "csv"):
        return f"`--gpus` fails while the toolkit's mode is {toolkit.mode}"
    packages = _package_names(facts)
    if not docker.hook and f"{HOOK_PACKAGE}-base" in packages and HOOK_PACKAGE not in packages:
        return f"`--gpus` needs the package {HOOK_PACKAGE}, of which only the base is installed"
    return ""


def started_without_hook(facts: Facts) -> bool:
    """Return whether the running daemon found no hook, so that only a restart can make `--gpus` work."""
    docker = of(facts)
    if docker.hook:
        return known(docker.hook_came_later)
    toolkit, owners = known(facts.toolkit), known(facts.owners)
    return not (toolkit.ctk or toolkit.runtime or owners.toolkit or HOOK_PACKAGE in _package_names(facts))


def difference_from(config: DockerConfig, daemon: DockerDaemon) -> str:
    """Return how the daemon differs from the config over NVIDIA's runtime, or "". A reload removes each difference."""
    running = {runtime.name: runtime.path for runtime in daemon.runtimes}
    own = [runtime for runtime in config.runtimes if runtime.is_nvidia]
    for runtime in own:
        if runtime.name not in running:
            return f"has no runtime {runtime.name}"
        if running[runtime.name] != runtime.path:
            return f"runs {running[runtime.name]} as its runtime {runtime.name}"
    if config.default_runtime != daemon.default_runtime and config.default_runtime in {each.name for each in own}:
        return f"has {daemon.default_runtime} as its default runtime"
    return ""


def lacks_cdi(config: DockerConfig, daemon: DockerDaemon) -> bool:
    """Docker 25 was the first to know the setting, and takes it up only as it starts."""
    return bool(config.cdi) and not daemon.cdi and versions.numbers(daemon.version) >= (25,)


def keeps_containers(docker: Docker) -> bool:
    """Return whether containers outlive a restart.

    The daemon that stops and the one that starts must both have live-restore on, and be of one minor release.
    """
    daemon, config = maybe(docker.daemon), maybe(docker.config)
    if not (daemon and config and daemon.live_restore and config.live_restore):
        return False
    return versions.numbers(docker.version)[:2] in ((), versions.numbers(daemon.version)[:2])


def is_bystander(facts: Facts) -> bool:
    """Return whether another runtime runs the pods, and nothing says that this Docker is meant for GPUs."""
    docker, engines = of(facts), known(facts.engines)
    config, crio = maybe(docker.config), maybe(engines.crio)
    gpu_containers = maybe(docker.containers_on_nvidia)
    if docker.runs_pods or gpu_containers:
        return False
    if config and (nvidia_runtime(config.runtimes) or config.default_runtime == NVIDIA):
        return False
    return bool((engines.kubelet and maybe(facts.containerd)) or (crio and crio.service.running))


def release(docker: Docker) -> tuple[int, ...]:
    """Return the version that runs, or else the one that is installed."""
    daemon = maybe(docker.daemon)
    return versions.numbers(daemon.version if daemon else docker.version)


def _has_cdi_devices(facts: Facts, docker: Docker, config: DockerConfig) -> bool:
    is_on = config.cdi
    if is_on is None:
        is_on = not release(docker) or release(docker) >= _CDI_BY_DEFAULT
    return is_on and bool(known(facts.cdi).specs)


def _package_names(facts: Facts) -> set[str]:
    packages = maybe(facts.packages)
    return {package.name for package in packages.installed} if packages else set()
