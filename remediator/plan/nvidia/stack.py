"""NVIDIA's stack from the bottom up: what is on disk, then what runs, then what containers need."""

from collections.abc import Iterator

from exporter.host.facts import known, maybe
from remediator.plan.actions import Install, Write
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import activation, driver, fabric, modules, toolkit
from remediator.plan.provision import units
from remediator.plan.runtimes import containerd


def steps(case: Case) -> list[Step]:
    if case.wants("gpu_needs_replacement"):
        return activation.quarantine(case)
    disk = driver.on_disk(case)
    way = activation.choose(case, disk)
    loads = way in ("driver_load", "driver_reload", "reboot")
    retrofit = [] if disk.fresh else fabric.retrofit(case, reloading=loads)
    packages = [*disk.steps, *part_of("fabric_manager", retrofit), *part_of("toolkit", toolkit.install(case))]
    # A package's script can make systemd reload, which is what cuts containers off when the links are missing.
    links_first = (
        case.fails("dev_char_links_missing")
        and any(isinstance(step.action, Install) for step in packages)
        and bool(known(case.facts.toolkit).ctk)
    )
    links = "dev_char_links" if case.wants("dev_char_links_missing") else packages[0].repair if packages else ""
    started = fabric.start(case, installed=disk.fresh or bool(retrofit), driver_started=bool(way))
    return [
        *(part_of(links, toolkit.dev_char_links(case)) if links_first else ()),
        *packages,
        *activation.steps(case, way, disk),
        *part_of("fabric_manager" if case.wants(*fabric.CHECKS) else way, started),
        *_for_containers(case, way if loads else "", links_done=links_first),
        *part_of("containerd", containerd.steps(case)),
    ]


def bake(case: Case) -> list[Step]:
    disk = driver.on_disk(case)
    if disk.fresh:
        return [*disk.steps, *toolkit.install(case)]
    blacklist = list(modules.blacklist_nouveau(case))
    # A bake writes its unit last. Until then, the initramfs may be older than the blacklist.
    done = units.FIRST_BOOT_PATH in case.survey.files and not any(isinstance(s.action, Write) for s in blacklist)
    return [*disk.steps, *(() if done else blacklist), *fabric.retrofit(case, reloading=True), *toolkit.install(case)]


def _for_containers(case: Case, after: str, *, links_done: bool) -> Iterator[Step]:
    """`after` is the repair that loads the driver anew, which can give its devices other numbers."""
    if not toolkit.is_ours(case):
        return
    tools, specs = maybe(case.facts.toolkit), maybe(case.facts.cdi)
    has_ctk = case.installing or case.wants("toolkit_missing") or bool(tools and tools.ctk)
    if case.wants("dev_char_links_missing") and not links_done:
        yield from part_of("dev_char_links", toolkit.dev_char_links(case))
    elif after and has_ctk and case.facts.runtimes != ():
        yield from part_of(after, toolkit.dev_char_links(case, if_needed=True))
    if case.wants("cdi_stale") or (case.installing and specs and not specs.specs):
        yield from part_of("cdi", toolkit.cdi(case))
    elif after and has_ctk and specs and specs.specs:
        yield from part_of(after, toolkit.cdi(case, if_needed=True))
