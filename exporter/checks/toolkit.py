"""The container toolkit, and what it leaves on the node: the CDI spec and the links under /dev/char."""

import shlex
from collections.abc import Iterator

from exporter.checks import commands
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import versions
from exporter.host.facts import Cdi, CdiSpec, Facts, known, maybe
from exporter.host.packages import toolkit_packages
from exporter.host.root import UnreadableError

_NOT_INSTALLED = "no container toolkit is installed"
_FIRST_JIT_CDI = (1, 18)


def missing(facts: Facts) -> Verdict:
    if _is_installed(facts):
        return passed("the container toolkit is installed")
    packages = maybe(facts.packages)
    damaged = toolkit_packages(packages) if packages else []
    # RHEL installs Podman unasked, so on its own it is no sign that the node runs containers.
    verdict = warned if known(facts.runtimes) == ("podman",) and not damaged else failed
    return verdict(
        f"this node has {' and '.join(known(facts.runtimes))}, but no NVIDIA container toolkit",
        commands.reinstall(facts, damaged) if damaged else commands.install(facts, ["nvidia-container-toolkit"]),
        ["neither nvidia-ctk nor nvidia-container-runtime is on the system's path"],
    )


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
        if _is_installed(facts):
            raise UnreadableError("the toolkit comes from no package, so nothing tells its version")
        return skipped(_NOT_INSTALLED)
    if versions.satisfies(packages[0].version, wanted):
        return passed(f"toolkit {packages[0].version} is as expected")
    fix = f"Install toolkit {wanted}, or correct --expect.toolkit."
    return failed(f"the toolkit is {packages[0].version}, but {wanted} is expected", fix)


def cdi_stale(facts: Facts) -> Verdict:
    cdi = known(facts.cdi)
    effective = [spec for spec in cdi.specs if spec.effective]
    if not effective:
        return skipped("there is no CDI spec")
    problems = {spec.path: found for spec in effective if (found := list(_problems(facts, spec)))}
    if not problems and not cdi.conflicts:
        return passed(f"{effective[0].path} matches this node")
    evidence = [line for found in problems.values() for line in found]
    if cdi.conflicts:
        summary = f"{' and '.join(cdi.conflicts)} define the same devices, so neither is used"
        fix = f"Remove all but one of {', '.join(cdi.conflicts)}."
    else:
        spec = next(spec for spec in effective if spec.path in problems)
        summary = f"{spec.path} {'cannot be parsed' if spec.invalid else 'no longer matches this node'}"
        fix = _regenerate(cdi, spec)
    evidence += [f"{spec.path} is outranked, and has no effect" for spec in cdi.specs if not spec.effective]
    if _builds_specs_in_memory(facts):
        return warned(f"{summary}; containers on the nvidia runtime do not read it (jit-cdi)", fix, evidence)
    return failed(summary, fix, evidence)


def dev_char_links_missing(facts: Facts) -> Verdict:
    devices = known(facts.missing_dev_links)
    if devices is None:
        return skipped("no container runtime on this node needs the links")
    if not devices:
        return passed("every NVIDIA device has its link in /dev/char")
    if not _is_installed(facts):
        return skipped(_NOT_INSTALLED)
    return failed(
        f"/dev/char lacks {counted(len(devices), 'link')}: a daemon-reload would cut containers off their GPUs",
        shlex.join(commands.CREATE_DEV_CHAR_LINKS),
        [f"no /dev/char/{device.major}:{device.minor} for {device.path}" for device in devices],
    )


def _is_installed(facts: Facts) -> bool:
    toolkit = known(facts.toolkit)
    return bool(toolkit.ctk or toolkit.runtime)


def _problems(facts: Facts, spec: CdiSpec) -> Iterator[str]:
    if spec.invalid:
        yield spec.invalid
    libraries, loaded = maybe(facts.libraries), maybe(facts.loaded)
    driver = (libraries.version if libraries else "") or (loaded.version if loaded else "")
    yield from (f"it is for driver {old}, not {driver}" for old in spec.driver_versions if driver and old != driver)
    yield from (f"{path} is not there" for path in spec.missing_paths)
    for theirs, ours in spec.wrong_numbers:
        yield f"it makes {theirs.path} device {theirs.major}:{theirs.minor}; the kernel says {ours.major}:{ours.minor}"
    states = maybe(facts.gpu_states)
    if states and all(state.uuid for state in states) and len(states) == len(known(facts.pci).gpus):
        uuids = {state.uuid for state in states}
        yield from (f"{name} is not in this node" for name in spec.devices if name[:4] == "GPU-" and name not in uuids)


def _regenerate(cdi: Cdi, spec: CdiSpec) -> str:
    if spec.missing_paths == ("/run/nvidia-persistenced/socket",):
        return "systemctl start nvidia-persistenced"
    if cdi.refresh_service and spec.path.endswith("/run/cdi/nvidia.yaml"):
        return "systemctl restart nvidia-cdi-refresh.service"
    return shlex.join(commands.generate_cdi(spec.path))


def _builds_specs_in_memory(facts: Facts) -> bool:
    """Under jit-cdi the nvidia runtime ignores spec files, but a runtime that does CDI by itself still reads them."""
    toolkit, packages, containerd = maybe(facts.toolkit), maybe(facts.packages), maybe(facts.containerd)
    if not toolkit:
        return False
    installed = toolkit_packages(packages) if packages else []
    recent = bool(installed) and versions.numbers(installed[0].version) >= _FIRST_JIT_CDI
    if not (toolkit.mode == "jit-cdi" or (toolkit.mode == "auto" and recent)):
        return False
    if containerd:
        config = maybe(containerd.config)
        return bool(config and config.handler)
    return not {"podman", "crio"} & set(maybe(facts.runtimes) or ())
