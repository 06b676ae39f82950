"""`verify`: proof that the stack works. Unlike `doctor`, it takes an unknown or an absent part for a failure."""

import re
from collections.abc import Sequence
from dataclasses import replace

from exporter.checks.catalogue import HARDWARE_CHECKS
from exporter.checks.report import evaluate
from exporter.checks.verdict import counted
from exporter.commands import flags
from exporter.host.facts import Facts, maybe
from exporter.host.root import UnreadableError
from exporter.host.vendors import grouped
from remediator.commands import options, screen
from remediator.errors import StepError
from remediator.execute import stacks
from remediator.execute.engine import Engine
from remediator.execute.job import StepTimeouts
from remediator.plan import vendors

_CONTAINER_SECONDS = 300  # enough to pull a small image too


def main(argv: Sequence[str]) -> int:
    description = (
        "Prove that the driver answers, the toolkit is there and the software checks pass. Nothing is changed."
    )
    parser = options.parser("verify", description, "0 proved, 1 not proved, 2 wrong usage.")
    options.add_checks(parser)
    parser.add_argument(
        "--container",
        type=flags.checked(_image),
        metavar="IMAGE",
        help="also start a container of this image, which needs only sh, and see the GPUs and libcuda in it; "
        "the container is removed, and an image that had to be pulled stays",
    )
    args = parser.parse_intermixed_args(argv)
    engine = options.engine(args)
    facts = replace(engine.look(), just_booted=False)
    verdicts = evaluate(facts).verdicts
    if args.checks:
        asked = [verdict for verdict in verdicts if verdict.name in args.checks]
    else:  # a bad cable or DIMM is worth a note, but says nothing about the software stack
        asked = [verdict for verdict in verdicts if verdict.name not in HARDWARE_CHECKS]
        for verdict in verdicts:
            if verdict.name in HARDWARE_CHECKS and verdict.status == "fail":
                screen.show(screen.labelled("NOTE", f"{verdict.name}: {verdict.summary}"))
    failed, unknown = ([verdict for verdict in asked if verdict.status == status] for status in ("fail", "unknown"))
    screen.show(screen.verdicts(failed, unknown))
    proved = not failed and not unknown
    if not args.checks:
        proved = probe(engine) and proved
        toolkit, owners, pci = maybe(facts.toolkit), maybe(facts.owners), maybe(facts.pci)
        skipped = any(v.name == "toolkit_missing" and v.status == "skip" for v in asked)
        if skipped and pci and pci.gpus and owners and not owners.toolkit:
            screen.show(
                () if toolkit and toolkit.ctk else screen.labelled("NOTE", "No container toolkit is installed.")
            )
    if args.container:
        proved = _try_container(engine, facts, args.container) and proved
    passed = sum(verdict.status == "pass" for verdict in asked)
    screen.show(screen.labelled("OK", f"{counted(passed, 'check')} passed.") if proved else ["", "Not verified."])
    return 0 if proved else 1


def probe(engine: Engine, only: str | None = None) -> bool:
    """Have each vendor's own tool list its GPUs."""
    facts = engine.look()
    pci, owners = maybe(facts.pci), maybe(facts.owners)
    if not pci or not pci.compute:
        screen.show(screen.labelled("FAIL", "No compute GPU is on the PCI bus."))
        return False
    works = True
    for vendor, gpus in grouped(pci.compute) if engine.machine.live else ():
        if only not in (None, vendor.name) or (vendor.watched and owners and owners.driver):
            continue
        action = vendors.probe(vendor, gpus, engine.machine.has)
        outcome = engine.machine.ask(action.argv, StepTimeouts().gpus)
        problem = stacks.objection(action, outcome)
        screen.show(screen.labelled("FAIL", problem) if problem else screen.labelled("GPUS", outcome.stdout.strip()))
        works = works and not problem
    return works


def _try_container(engine: Engine, facts: Facts, image: str) -> bool:
    from remediator.execute import trial_container  # only this flag needs its HTTP/2 library

    try:
        seen = trial_container.prove(engine.machine, facts, image, _CONTAINER_SECONDS)
    except (StepError, UnreadableError, OSError) as error:
        screen.show(screen.labelled("FAIL", str(error)))
        return False
    screen.show(screen.labelled("GPUS", seen))
    return True


def _image(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][\w.:/@-]{0,511}", text.strip(), re.A):
        raise ValueError(f"{text!r} is not an image; expected a name such as mirror.example/busybox:1.37")
    return text.strip()
