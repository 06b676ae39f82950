"""Plans NVIDIA's stack from the bottom up: what is on disk, then what runs, then what containers need.

These repairs are planned together because each calls for the next. A new driver needs its own Fabric Manager, and a
driver that is loaded anew can leave the CDI spec stale.
"""

from collections.abc import Iterator

from exporter.checks import catalogue as checks
from exporter.host.facts import known, maybe
from remediator.plan.actions import Install, Write
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import activation, cdi, driver, fabric, modules, owned, toolkit, toolkit_config
from remediator.plan.provision import units


def steps(case: Case) -> list[Step]:
    owned.refuse(case)
    disk = driver.on_disk(case)
    way = activation.choose(case, disk)
    loads_anew = way in ("driver_load", "driver_reload", "reboot")
    fabric_packages = [] if disk.fresh else fabric.retrofit(case, reloading=loads_anew)
    packages = [*disk.steps, *part_of("fabric_manager", fabric_packages), *part_of("toolkit", toolkit.install(case))]
    links = _links_before(case, packages)

    found = [*links, *packages, *activation.steps(case, way, disk)]
    start = fabric.start(case, installed=disk.fresh or bool(fabric_packages), driver_started=bool(way))
    found += part_of("fabric_manager" if case.wants(*checks.FABRIC_FAULTS) else way, start)
    found += part_of("toolkit_config", toolkit_config.steps(case))
    found += _for_containers(case, way if loads_anew else "", links_done=bool(links))
    return found


def bake(case: Case) -> list[Step]:
    disk = driver.on_disk(case)
    if disk.fresh:
        return [*disk.steps, *toolkit.install(case)]
    blacklist = list(modules.blacklist_nouveau(case))
    blacklisted = not any(isinstance(step.action, Write) for step in blacklist)
    # A bake writes its unit last. Until then, the initramfs may be older than the blacklist.
    if blacklisted and units.FIRST_BOOT_PATH in case.survey.files:
        blacklist = []
    return [*disk.steps, *blacklist, *fabric.retrofit(case, reloading=True), *toolkit.install(case)]


def _links_before(case: Case, packages: list[Step]) -> list[Step]:
    """A package's script can make systemd reload, which cuts containers off their GPUs if the links are missing."""
    installs = any(isinstance(step.action, Install) for step in packages)
    if not installs or not case.fails(checks.DEV_CHAR_LINKS_MISSING) or not known(case.facts.toolkit).ctk:
        return []
    repair = "dev_char_links" if case.wants(checks.DEV_CHAR_LINKS_MISSING) else packages[0].repair
    return part_of(repair, toolkit.dev_char_links(case))


def _for_containers(case: Case, after: str, *, links_done: bool) -> Iterator[Step]:
    """`after` is the repair that loads the driver anew, which can give its devices other numbers."""
    if not toolkit.is_ours(case):
        return
    tools, found = maybe(case.facts.toolkit), maybe(case.facts.cdi)
    for_containers = case.installing and not case.options.driver_only
    has_ctk = for_containers or case.wants(checks.TOOLKIT_MISSING) or bool(tools and tools.ctk)
    if case.wants(checks.DEV_CHAR_LINKS_MISSING) and not links_done:
        yield from part_of("dev_char_links", toolkit.dev_char_links(case))
    elif after and has_ctk and case.facts.runtimes != ():
        yield from part_of(after, toolkit.dev_char_links(case, if_needed=True))
    if case.wants(checks.CDI_STALE) or (for_containers and found and not found.specs):
        yield from part_of("cdi", cdi.steps(case))
    elif after and has_ctk and found and found.specs:
        yield from part_of(after, cdi.steps(case, if_needed=True))
