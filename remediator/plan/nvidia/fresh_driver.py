"""Installing a driver where there is none, or in place of one that does not suit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from exporter.host import hardware, paths, versions
from exporter.host.facts import PciDevice, known, maybe
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import BRANCH, VERSION, Choose, Execute, Manage, Write
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import fabric, local_driver, modules, sources, vgpu
from remediator.plan.nvidia.sources import Need, Source
from remediator.plan.packages import Want, managers, repositories

# What a new driver may push out: the old one's packages, and never the container toolkit's.
_OLD_DRIVER = r"(?!.*container).*(nvidia|libcuda|libnvcuvid|libnvoptix|libxnvctrl|cuda-drivers).*"
_BRANCHES = (470, 510, 515, 520, 525, 530, 535, 545, 550, 555, 560, 565, 570, 575, 580, 590, 595)
_PINNED = "*nvidia* libcuda* libnvcuvid* libnvoptix* libxnvctrl* cuda-drivers*"
_STALE_ON_LEAP = ("libnvidia-ml", "libnvidia-cfg")  # the distribution's own, which lag behind the module
_TRAYS = (0x2941, 0x31A1, 0x31C2, 0x31C3)  # GB200 and GB300


@dataclass(frozen=True)
class _Choice:
    source: Source
    need: Need
    branch: int | None  # if it is known before the package index is read

    def named(self, package: str) -> str:
        return package.replace(BRANCH, str(self.branch)) if self.branch else package


def steps(case: Case, *, replacing: bool) -> list[Step]:
    _refuse_beyond_packages(case)
    if file := case.options.driver_package:
        return local_driver.steps(case, file, _OLD_DRIVER if replacing else "")
    choice = _choose(case)
    source, tool = choice.source, packages.manager(case)
    kernels = modules.kernels(case)
    if source.dkms:
        modules.refuse_unsigned(case)
    manager = _fabric_manager(case, choice)
    names = [choice.named(name) for name in source.packages]
    expected = case.facts.expected.driver
    need = choice.need
    query = f"^{names[0].replace(BRANCH, '[0-9]+')}$" if BRANCH in names[0] else names[0]
    asked = (query, *([f"^{manager.replace(BRANCH, '[0-9]+')}$" if BRANCH in manager else manager] if manager else []))
    choose = Choose(
        (*tool.offers, *asked), tool.name, names[0], VERSION, expected, need.min_branch, need.max_branch, manager
    )
    wanted = f"driver {expected}" if expected else f"driver of {sources.branches(need.min_branch, need.max_branch)}"
    wants = [Want(name, VERSION) for name in names]
    if source.dkms:
        wants += modules.build_tools(case, kernels)
    if manager:
        wants.append(Want(manager, VERSION))
    stale = [name for name in _STALE_ON_LEAP if tool is managers.ZYPPER and name in packages.installed(case)]
    what = f"the {source.flavour} driver{' and Fabric Manager' if manager else ''}"
    download, install = packages.install(case, what, wants, _OLD_DRIVER if replacing or stale else "")
    plan = [
        *repositories.add(case, source.repository),
        *(repositories.epel(case) if tool is managers.DNF and source in sources.SOURCES else ()),
        packages.refresh(case),
        *_dnf_branch(case, choice),
        Step(f"Find the newest {wanted.removesuffix(' of ')} in {source.name}", choose),
        *_apt_pin(case, choice),
        download,
    ]
    if stale:  # rpm leaves one that something needs, and the install then decides
        erase = Execute(("rpm", "--erase", *stale), optional=True)
        plan.append(Step("Remove the distribution's own, older NVIDIA libraries", erase))
    plan.append(install)
    if tool is managers.ZYPPER:
        lock = Manage(("zypper", "--non-interactive", "addlock", *_STALE_ON_LEAP), tool.name)
        plan.append(Step("Keep the distribution's own, older NVIDIA libraries out", lock))
        case.notes.append("openSUSE support is unverified: it has met only stand-in packages.")
    if source.dkms:
        plan += [modules.build(kernel, "nvidia", VERSION) for kernel in kernels]
    if manager:
        plan += part_of("fabric_manager", fabric.nvlink5_packages(case, source))
    if any(gpu.device in _TRAYS for gpu in known(case.facts.pci).gpus):
        case.notes.append("NVLink between GB200 or GB300 trays needs nvidia-imex, which is yours to set up.")
    return plan


def refuse_kepler(gpus: tuple[PciDevice, ...]) -> None:
    for gpu in gpus:
        if gpu.vendor == hardware.NVIDIA and hardware.generation(gpu.device) is hardware.KEPLER:
            raise RefusedError(
                f"GPU {gpu.address} (10de:{gpu.device:04x}) is Kepler or older. Its last driver, branch 470, is past "
                "its end of life, and is not installed here. Remove the card, or install that driver by hand."
            )


def _refuse_beyond_packages(case: Case) -> None:
    pci = known(case.facts.pci)
    refuse_kepler(pci.gpus + pci.retired)
    if known(case.facts.libraries).runfile:
        raise RefusedError("This driver came from NVIDIA's .run file. Run nvidia-uninstall first, then try again.")


def _choose(case: Case) -> _Choice:
    facts, options = case.facts, case.options
    pci = known(facts.pci)
    _refuse_vgpu(pci.gpus)
    needs = [
        *sources.gpu_needs(pci.gpus),
        Need("the command line", options.flavour, options.min_branch, options.max_branch),
    ]
    if facts.expected.driver:
        branch = versions.numbers(facts.expected.driver)[0]
        needs.append(Need("--expect.driver", "", branch, branch))
    need = sources.intersect(needs)
    # Where the host already has NVIDIA's repository, its packages outrank the distribution's of the same name.
    preferred = [source for source in sources.SOURCES if source.repository == "cuda" and repositories.has_cuda(case)]
    source = sources.choose(
        (*options.sources, *preferred, *sources.SOURCES),
        known(facts.system),
        case.survey.architecture,
        need,
        fabric=known(facts.fabric) is not None,
    )
    need = sources.intersect([need, Need(source.name, source.flavour, source.min_branch, source.max_branch)])
    top, low = need.max_branch, need.min_branch or 0
    # Where each branch has its own packages, a range takes the newest on offer. A GPU's last branch is never undercut.
    if (
        BRANCH in source.packages[0]
        and low != top
        and all(top != gpu.max_branch for gpu in sources.gpu_needs(pci.gpus))
    ):
        return _Choice(source, need, None)
    if top and low < top:
        top = max((branch for branch in _BRANCHES if low <= branch <= top), default=top)
    return _Choice(source, replace(need, min_branch=top or need.min_branch, max_branch=top), top)


def _refuse_vgpu(gpus: tuple[PciDevice, ...]) -> None:
    virtual = [gpu for gpu in gpus if vgpu.is_vgpu(gpu)]
    if not virtual:
        return
    gpu = virtual[0]
    whole = [other.address for other in gpus if other not in virtual]
    beside = f" One module drives every GPU, so that driver must serve {', '.join(whole)} too." if whole else ""
    raise RefusedError(
        f"GPU {gpu.address} (10de:{gpu.device:04x}, subsystem {gpu.subsystem_device:04x}) is a vGPU. It needs NVIDIA's "
        f"licensed vGPU guest driver, which no public repository has: pass it to `install --driver-package`.{beside}"
    )


def _fabric_manager(case: Case, choice: _Choice) -> str:
    if known(case.facts.fabric) is None:
        return ""
    if choice.source.repository == "cuda" and choice.branch:
        return fabric.nvidia_package(case, choice.branch)
    return choice.named(choice.source.fabric_manager)


def _apt_pin(case: Case, choice: _Choice) -> Iterator[Step]:
    """NVIDIA's repository has every branch under the same names, and an upgrade would take the newest."""
    if packages.manager(case) is not managers.APT:
        return
    expected, branch = case.facts.expected.driver, choice.branch
    exact = len(versions.numbers(expected)) > 1
    if exact or (branch and choice.source.repository == "cuda"):
        version = expected if exact else f"{branch}."
        text = f"Package: {_PINNED}\nPin: version {version}*\nPin-Priority: 1001\n"
        yield Step(f"Keep the driver at {version.rstrip('.')}", Write(paths.DRIVER_PIN, text))
    elif maybe(case.survey.files.get(paths.DRIVER_PIN)):
        case.notes.append(f"{paths.DRIVER_PIN} pins the driver's version. Remove it if the newest is wanted.")


def _dnf_branch(case: Case, choice: _Choice) -> Iterator[Step]:
    """As the pin does for apt. It comes before the search for a version, since a stream hides all others."""
    source, tool, branch = choice.source, packages.manager(case), choice.branch
    if tool is not managers.DNF or source.repository != "cuda":
        return
    dnf = tool.install[:-1]
    if versions.numbers(known(case.facts.system).version) < (10,):
        kind = "open" if source.flavour == "open" else "dkms"
        stream = f"{branch}-{kind}" if branch else {"open": "open-dkms", "dkms": "latest-dkms"}[kind]
        listing = Manage((*dnf, "module", "list", f"nvidia-driver:{stream}"), tool.name)
        yield Step(f"Check that there is a {stream} stream", listing)
        yield Step("Forget any earlier driver stream", Manage((*dnf, "module", "reset", "nvidia-driver"), tool.name))
        enable = Manage((*dnf, "module", "enable", f"nvidia-driver:{stream}"), tool.name)
        yield Step(f"Enable the {stream} stream", enable)
    elif branch:
        yield from packages.install(case, "dnf's versionlock plugin", [Want("python3-dnf-plugin-versionlock")])
        lock = Manage((*dnf, "versionlock", "add", f"*nvidia*{branch}*"), tool.name)
        yield Step(f"Keep the driver on branch {branch}", lock)
