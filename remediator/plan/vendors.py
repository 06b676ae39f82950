"""What each row of the vendor table means to a plan: its recipe, and its share of a node with several vendors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from exporter.checks.report import evaluate
from exporter.frozen import frozen
from exporter.host import vendors
from exporter.host.facts import Facts, Pci, PciDevice, known, maybe
from exporter.host.vendors import ListCommand, Vendor
from remediator.errors import RefusedError
from remediator.plan import actions, table
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import fresh_driver, sources, stack
from remediator.plan.provision import stacks


@frozen
class Recipe:
    """Both planners give nothing where all is in place, and raise RefusedError."""

    steps: Callable[[Case], list[Step]]  # for a running node
    bake: Callable[[Case], list[Step]]  # for an image: only what is on disk
    systems: Callable[[Vendor], list[str]]
    tunable: bool = False  # it takes the flags that choose a driver


_RECIPES = {
    "branches": Recipe(table.steps, stack.bake, lambda _: sources.systems(sources.SOURCES), tunable=True),
    "stacks": Recipe(stacks.steps, stacks.bake, stacks.systems),
}


def recipe(vendor: Vendor) -> Recipe:
    return _RECIPES[vendor.recipe]


def supported() -> str:
    return "; ".join(f"{row.name} on {', '.join(recipe(row).systems(row))}" for row in vendors.VENDORS)


def present(pci: Pci, asked: str = "") -> list[Vendor]:
    """The vendors to serve: all on the bus, or the one that was asked for."""
    found = [vendor for vendor, _ in vendors.grouped(pci.compute)]
    if not found:
        fresh_driver.refuse_kepler(pci.retired + pci.others)
        hint = " For an image, add --bake." if asked else ""
        raise RefusedError(f"No compute GPU is on the PCI bus.{hint} Supported: {supported()}.")
    if asked and vendors.named(asked) not in found:
        there = ", ".join(dict.fromkeys(map(vendors.in_words, pci.compute)))
        raise RefusedError(f"The vendor is to be {asked}, but the PCI bus has {there}. Supported: {supported()}.")
    return [vendors.named(asked)] if asked else found


def refuse_strange_flags(case: Case, served: Sequence[Vendor]) -> None:
    options, expected = case.options, case.facts.expected
    flags = {
        "--module": options.flavour,
        "--min-branch": options.min_branch,
        "--max-branch": options.max_branch,
        "--driver-package": options.driver_package,
        "--fabric-manager": options.fabric_manager,
        "--expect.driver": expected.driver,
        "--expect.toolkit": expected.toolkit,
    }
    given = [flag for flag, value in flags.items() if value]
    if given and not any(recipe(vendor).tunable for vendor in served):
        takers = ", ".join(row.name for row in vendors.VENDORS if recipe(row).tunable)
        raise RefusedError(f"{given[0]} is for {takers} only, and the vendor here is {served[0].name}.")


def only(facts: Facts, served: Sequence[Vendor]) -> Facts:
    """The node without other vendors' GPUs."""
    pci, ids = maybe(facts.pci), {vendor.pci_id for vendor in served}
    if pci is None or all(gpu.vendor in ids for gpu in pci.compute):
        return facts
    gpus, unwatched = (tuple(gpu for gpu in group if gpu.vendor in ids) for group in (pci.gpus, pci.unwatched))
    return replace(facts, pci=replace(pci, gpus=gpus, unwatched=unwatched))


def share(case: Case, vendor: Vendor) -> Case:
    """A recipe sees only its vendor's GPUs and their failures, so that it never answers another vendor's fault."""
    facts = only(case.facts, [vendor])
    if facts is case.facts:
        return case
    report = evaluate(replace(facts, packages_busy=False))
    return replace(case, facts=facts, report=report, wanted=case.wanted & {v.name for v in report.failures})


def probe(vendor: Vendor, gpus: Sequence[PciDevice], installed: Callable[[str], bool]) -> actions.Probe:
    chosen: ListCommand = next((probe for probe in vendor.probes if installed(probe.argv[0])), vendor.probes[0])
    return actions.Probe(chosen.argv, chosen.proof, tuple(gpu.address for gpu in gpus))


def probes(case: Case, served: Sequence[Vendor]) -> list[Step]:
    """A driver that lives in its owner's container leaves no tool on the host."""
    owners, installed = maybe(case.facts.owners), case.survey.programs.__contains__
    return [
        Step(f"Prove that every {vendor.title} GPU works", probe(vendor, gpus, installed), "probe")
        for vendor, gpus in vendors.grouped(known(case.facts.pci).compute)
        if vendor in served and not (vendor.watched and owners and owners.driver)
    ]
