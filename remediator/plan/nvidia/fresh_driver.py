"""Plans the installation of a driver where there is none, or in place of one that does not suit."""

from exporter.checks import catalogue as checks
from exporter.frozen import frozen
from exporter.host import hardware, versions, vgpu
from exporter.host.facts import Kernel, PciDevice, known
from remediator.errors import RefusedError
from remediator.plan import packages
from remediator.plan.actions import BRANCH, VERSION, Argv, Choose
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import fabric, local_driver, modules, signed_modules, sources
from remediator.plan.nvidia.sources import Need, Source
from remediator.plan.packages import DriverRequest, Want, repositories

_TRAYS = (0x2941, 0x31A1, 0x31C2, 0x31C3)  # GB200 and GB300


@frozen
class _Choice:
    """A source, and the branches that may be taken from it. The package index tells which of them exist."""

    source: Source
    min_branch: int | None
    max_branch: int | None

    @property
    def branch(self) -> str:
        """Return the only branch that fits, the blank if there is an upper limit, or "" if the newest will do."""
        if not self.max_branch:
            return ""
        return str(self.max_branch) if self.min_branch == self.max_branch else BRANCH

    def named(self, package: str) -> str:
        return package.replace(BRANCH, self.branch or BRANCH)


def steps(case: Case, *, replacing: bool) -> list[Step]:
    """Return the steps that install a driver, with Fabric Manager on a board that needs it."""
    _refuse_beyond_packages(case)
    if file := case.options.driver_package:
        return local_driver.steps(case, file, modules.DRIVER_PACKAGES if replacing else "")
    choice = _choose(case)
    source = choice.source
    if source.dkms:
        modules.refuse_unsigned(case)

    plan = repositories.add(case, source.repository)
    if source in sources.SOURCES:  # a site's own source must bring DKMS itself
        plan += repositories.epel(case)
    setup = packages.manager(case).driver_setup(case, _request(case, choice))
    download, *installs = _install(case, choice, replacing=replacing or setup.replaces_packages)
    plan += [packages.refresh(case), _find_version(case, choice, setup.search_options)]
    plan += [*setup.before_download, download, *setup.before_install, *installs, *setup.after_install]
    if source.dkms:
        plan += [modules.build(kernel, "nvidia", VERSION) for kernel in modules.kernels(case)]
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


def _choose(case: Case) -> _Choice:
    gpus = known(case.facts.pci).gpus
    _refuse_vgpu(gpus)
    gpu_needs = sources.gpu_needs(gpus)
    needs = [*gpu_needs, *_users_needs(case)]
    need = sources.intersect([*needs, *sources.implied_needs(needs)])
    has_fabric = known(case.facts.fabric) is not None
    system, architecture = known(case.facts.system), case.survey.architecture
    source = sources.choose(_sources_in_order(case), system, architecture, need, fabric=has_fabric)

    need = sources.intersect([need, Need(source.name, source.flavour, source.min_branch, source.max_branch)])
    # A GPU's last branch is the only one that still gets fixes, so no older one is taken in its place.
    if need.max_branch and any(gpu.max_branch == need.max_branch for gpu in gpu_needs):
        return _Choice(source, need.max_branch, need.max_branch)
    return _Choice(source, need.min_branch, need.max_branch)


def _users_needs(case: Case) -> list[Need]:
    options = case.options
    needs = [Need("the command line", options.flavour, options.min_branch, options.max_branch)]
    if expected := case.facts.expected.driver:
        branch = versions.numbers(expected)[0]
        needs.append(Need("--expect.driver", "", branch, branch))
    return needs


def _sources_in_order(case: Case) -> list[Source]:
    ordered = list(case.options.sources)
    if modules.would_be_rejected(case) or signed_modules.in_use(case):
        ordered += sources.SIGNED_SOURCES
    # Where the host already has NVIDIA's repository, its packages outrank the distribution's of the same name.
    if repositories.has_cuda(case):
        ordered += [source for source in sources.SOURCES if source.repository == "cuda"]
    return [*ordered, *sources.SOURCES]


def _request(case: Case, choice: _Choice) -> DriverRequest:
    expected = case.facts.expected.driver
    names_one_version = len(versions.numbers(expected)) > 1
    version = expected if names_one_version else ""
    return DriverRequest(choice.source.flavour, version, choice.branch, from_cuda=choice.source.repository == "cuda")


def _find_version(case: Case, choice: _Choice, search_options: Argv) -> Step:
    """Return the step that asks the package index for the newest version that fits."""
    tool, expected = packages.manager(case), case.facts.expected.driver
    package, companion = choice.named(choice.source.packages[0]), _fabric_manager(case, choice)
    terms = [tool.search_term(name) for name in (package, companion) if name]
    signed = tuple(want.name for want in _signed_modules(case, choice) if not want.optional)
    argv = (*tool.offers, *search_options, *terms)
    choose = Choose(
        argv, tool.name, package, VERSION, expected, choice.min_branch, choice.max_branch, companion, signed
    )
    wanted = "driver"
    if expected:
        wanted += f" {expected}"
    elif limits := sources.branches(choice.min_branch, choice.max_branch):
        wanted += f" of {limits}"
    return Step(f"Find the newest {wanted} in {choice.source.name}", choose)


def _install(case: Case, choice: _Choice, *, replacing: bool) -> list[Step]:
    source = choice.source
    what = f"the {source.flavour} driver"
    wants = [Want(choice.named(name), VERSION) for name in source.packages]
    if source.dkms:
        wants += modules.build_tools(case, modules.kernels(case))
    wants += _signed_modules(case, choice)
    if companion := _fabric_manager(case, choice):
        what += " and Fabric Manager"
        wants.append(Want(companion, VERSION))
    may_remove = modules.DRIVER_PACKAGES if replacing else ""
    removing = signed_modules.dkms_packages(case) if source.signed_modules else []
    return packages.install(case, what, wants, may_remove, removing)


def _signed_modules(case: Case, choice: _Choice) -> list[Want]:
    if not choice.source.signed_modules:
        return []
    return signed_modules.wants(case, choice.named(choice.source.signed_modules), _kernels_to_run(case), VERSION)


def _kernels_to_run(case: Case) -> list[Kernel]:
    """Return the kernels that will run the new driver. An older kernel may have no signed module for it."""
    kernels = modules.kernels(case)
    will_reboot = known(case.facts.loaded) is not None or case.fails(checks.NOUVEAU_BOUND)
    return kernels[-1:] if will_reboot else kernels


def _fabric_manager(case: Case, choice: _Choice) -> str:
    """Return Fabric Manager's package, or "" on a board that needs none."""
    if known(case.facts.fabric) is None:
        return ""
    if choice.source.repository == "cuda" and choice.max_branch:
        return choice.named(fabric.nvidia_package_up_to(case, choice.max_branch))
    return choice.named(choice.source.fabric_manager)
