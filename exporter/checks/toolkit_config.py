"""Judges the toolkit's own config.toml. A setting counts only where something on this node reads it."""

import json
from collections.abc import Iterator

from exporter.checks import toolkit
from exporter.checks.verdict import Verdict, failed, passed, skipped, warned
from exporter.frozen import frozen
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.toolkit import CLI, CTK, RUNTIME, ToolkitConfig
from exporter.host.paths import TOOLKIT_CONFIG

_MODES = ("auto", "legacy", "csv", "cdi", "jit-cdi")
_NEWEST_WITH_THESE_MODES = (1, 20)
_FINDS_LDCONFIG_TWIN = (1, 15)
_REFUSES_CONTAINER_LDCONFIG = (1, 17, 3)


@frozen
class Setting:
    table: str
    key: str
    value: str | bool | tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.key} = {json.dumps(self.value)} under [{self.table}]"


@frozen
class Fault:
    summary: str
    remedy: Setting | str  # the right setting where that is certain, or else what a person does
    stops_generation: bool = False  # `nvidia-ctk cdi generate` fails on it too

    @property
    def fix(self) -> str:
        return f"Set {self.remedy} in {TOOLKIT_CONFIG}." if isinstance(self.remedy, Setting) else self.remedy


def broken(facts: Facts) -> Verdict:
    if not toolkit.is_installed(facts):
        return skipped(toolkit.NOT_INSTALLED)
    found = faults(facts)
    if not found:
        return passed("the toolkit's settings fit this node")
    summary = f"{TOOLKIT_CONFIG}: {found[0].summary}"
    fix = " ".join(fault.fix for fault in found)
    evidence = [fault.summary for fault in found[1:]]
    if not toolkit.runs_for_containers(facts):
        return warned(f"{summary}; no container on this node depends on it now", fix, evidence)
    return failed(summary, fix, evidence)


def faults(facts: Facts) -> list[Fault]:
    config = known(known(facts.toolkit).config)
    if config.invalid:
        remedy = f"Correct {TOOLKIT_CONFIG}, or move it aside to use the toolkit's defaults."
        return [Fault(f"the toolkit refuses it, since {config.invalid}", remedy)]
    found = [*_driver_root(facts, config), *_container_ldconfig(facts, config)]
    if toolkit.runs_for_containers(facts):
        found += [*_mode(facts, config), *_runtimes(config), *_programs(facts, config)]
        if toolkit.uses_legacy_hook(facts):
            found += [*_host_ldconfig(facts, config), *_cgroups(facts, config)]
    return found


def _driver_root(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    """A driver container fills its root only once it runs, so an empty one is wrong only beside the host's driver."""
    if config.empty_root and not known(facts.owners).driver and known(facts.libraries).found:
        summary = f"root is {config.empty_root}, which holds no driver; this node's driver is under /"
        yield Fault(summary, Setting(CLI, "root", "/"), stops_generation=True)


def _mode(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    if config.mode not in _MODES and toolkit.release(facts)[:2] <= _NEWEST_WITH_THESE_MODES:
        remedy = f"Set mode under [{RUNTIME}] in {TOOLKIT_CONFIG} to one of {', '.join(_MODES)}."
        yield Fault("mode is none that the toolkit knows, so its runtime starts no container", remedy)
    if config.mode == "csv" and not config.has_csv_files:
        summary = f"mode is csv, but {config.csv_directory} has no CSV file, so containers get no driver"
        if config.tegra:
            yield Fault(summary, "Reinstall the board's package that brings those files (nvidia-l4t-init on a Jetson).")
        else:
            yield Fault(f"{summary}; that mode is for Tegra boards", Setting(RUNTIME, "mode", "auto"))


def _runtimes(config: ToolkitConfig) -> Iterator[Fault]:
    if config.runtimes is None:
        return
    summary = f"no program in runtimes ({config.runtimes.value}) is there, so the nvidia runtime starts no container"
    if config.runtimes.usual:
        yield Fault(summary, Setting(RUNTIME, "runtimes", (config.runtimes.usual,)))
    else:
        yield Fault(summary, f"Install runc, and list it in runtimes under [{RUNTIME}] in {TOOLKIT_CONFIG}.")


def _programs(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    for program in config.programs:
        if program.table == CTK:
            needed = toolkit.mode(facts) in ("jit-cdi", "csv")
        elif program.table == CLI:
            needed = toolkit.uses_legacy_hook(facts)
        else:  # Docker finds the hook by itself
            needed = toolkit.mode(facts) == "legacy"
        if not needed:
            continue
        summary = f"the path of {program.table} is {program.value}, which is not there"
        if program.usual:
            yield Fault(summary, Setting(program.table, "path", program.usual))
        else:
            yield Fault(summary, f"Reinstall the toolkit, and remove path under [{program.table}] in {TOOLKIT_CONFIG}.")


def _container_ldconfig(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    """Dropping the @ was a common workaround on Debian, until a security fix made the toolkit refuse it."""
    ldconfig = config.ldconfig
    if ldconfig is None or ldconfig.value.startswith("@") or config.ldconfig_from_container:
        return
    if toolkit.release(facts) >= _REFUSES_CONTAINER_LDCONFIG:
        summary = f"the toolkit refuses it, since ldconfig is {ldconfig.value}, without the @ of a path on the host"
        yield Fault(summary, Setting(CLI, "ldconfig", ldconfig.usual or "@/sbin/ldconfig"))


def _host_ldconfig(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    ldconfig = config.ldconfig
    if ldconfig is None or ldconfig.exists or not ldconfig.value.startswith("@") or not ldconfig.usual:
        return
    release = toolkit.release(facts)
    if ldconfig.has_twin and (not release or release >= _FINDS_LDCONFIG_TWIN):
        return
    if known(facts.owners).driver:  # it may lie in a driver container that is just restarting
        return
    yield Fault(f"ldconfig is {ldconfig.value}, which is not there", Setting(CLI, "ldconfig", ldconfig.usual))


def _cgroups(facts: Facts, config: ToolkitConfig) -> Iterator[Fault]:
    """The hook opens a container's cgroup to the GPUs, which only the kernel's own root may do."""
    if config.unprivileged and not config.no_cgroups:
        summary = "no-cgroups is false, but in an unprivileged container the hook may not change cgroups, and fails"
        yield Fault(summary, Setting(CLI, "no-cgroups", value=True))
    elif maybe(config.serves_rootless_docker) and _only_users_run_containers(facts):
        summary = "no-cgroups is false, but under rootless Docker the hook may not change cgroups, and fails"
        yield Fault(summary, Setting(CLI, "no-cgroups", value=True))
    if not config.no_cgroups or config.in_container or toolkit.root_runs_no_containers(facts):
        return
    if known(config.rootless):
        return
    hooked = maybe(known(facts.toolkit).hooked_containers)
    if hooked and all(container.lists_devices for container in hooked):  # a known way to survive a daemon-reload
        return
    summary = "no-cgroups is true, so containers that root starts may not open their GPUs (NVML: Unknown Error)"
    yield Fault(summary, Setting(CLI, "no-cgroups", value=False))


def _only_users_run_containers(facts: Facts) -> bool:
    """Return whether no-cgroups can harm no daemon of root's, and no CDI spec offers users another way."""
    engines = known(facts.engines)
    docker = known(engines.docker)
    if docker and (docker.service.running is not False or docker.enabled or docker.on_demand):
        return False
    return not (facts.containerd or engines.crio or known(facts.cdi).specs)
