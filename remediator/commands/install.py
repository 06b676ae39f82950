"""`install`: from a bare system to a working GPU node."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from exporter.commands import flags, host_flags
from exporter.host import packages, vendors
from remediator.commands import options, screen, session, verify
from remediator.execute.engine import Engine
from remediator.execute.job import StepTimeouts
from remediator.plan.case import PackageFile, RepairOptions
from remediator.plan.nvidia import local_driver
from remediator.plan.provision import image
from remediator.plan.runtimes import table as runtimes

_PACKAGE_MAGIC = (b"!<arch>\n", b"\xed\xab\xee\xdb")


def main(argv: Sequence[str]) -> int:
    description = (
        "Install what this node lacks of the driver, Fabric Manager, the container toolkit, CDI and the runtime."
    )
    parser = options.parser("install", description, session.STATUSES)
    parser.add_argument("--dry-run", action="store_true", help="only print the plan")
    parser.add_argument("--json", action="store_true", help="with --dry-run, print it as JSON")
    options.add_consent(parser)
    parser.add_argument(
        "--runtime",
        choices=("auto", *runtimes.NAMES, "none"),
        default="auto",
        type=str.lower,
        help="the container runtime to wire up; none leaves them alone (default: each one that is there)",
    )
    parser.add_argument(
        "--driver-only",
        action="store_true",
        help="stop after the driver and Fabric Manager, for a node that runs no containers",
    )
    options.add_repair_options(parser)
    _add_vendor_flags(parser)
    args = parser.parse_args(argv)
    engine = Engine(host_flags.settings(args), _options(parser, args))
    if args.dry_run:
        return session.print_plan(engine.plan_install(), as_json=args.json)
    if args.json:
        parser.error("--json needs --dry-run")
    options.require_own_host(args)
    if args.first_boot:
        args.yes = True
    else:
        _wait_for_packages(engine)
    terminal = session.Session(engine, args, argv)
    status = terminal.repair(engine.plan_install, lambda plan: engine.start_install(plan.hash))
    if status or args.bake or terminal.unfinished():
        return status
    return 0 if verify.probe(engine, args.vendor) else 1


def _add_vendor_flags(parser: flags.Parser) -> None:
    add = parser.add_argument_group("vendors and images").add_argument
    add(
        "--vendor",
        type=flags.checked(lambda name: vendors.named(name).name),
        metavar="|".join(vendor.name for vendor in vendors.VENDORS),
        help="serve only this vendor, which must be on the bus unless baking (default: each one that is)",
    )
    add(
        "--driver-package",
        type=flags.checked(_package_file),
        metavar="FILE",
        help="install NVIDIA's driver from this .deb or .rpm, such as the licensed vGPU guest driver",
    )
    add("--bake", action="store_true", help="prepare this system as an image: load nothing, and prove it at first boot")
    add("--gpu", default="", metavar="MODEL", help="with --bake, the GPU that the image is for, such as B200")
    add("--fabric-manager", action="store_true", help="with --bake, add what an NVSwitch board needs")
    add("--first-boot", action="store_true", help="what a baked image runs: no question, no package and no reboot")


def _options(parser: flags.Parser, args: argparse.Namespace) -> RepairOptions:
    if args.bake and not args.vendor:
        parser.error(f"--bake needs --vendor, one of {', '.join(vendor.name for vendor in vendors.VENDORS)}")
    if args.bake and (args.first_boot or args.reboot):
        parser.error("--bake goes with neither --first-boot nor --reboot")
    if (args.gpu or args.fabric_manager) and not args.bake:
        parser.error("--gpu and --fabric-manager need --bake: a running node shows what it has")
    if args.driver_package and (args.module or args.min_branch or args.max_branch or args.expect_driver):
        parser.error("--driver-package is the driver, so --module, a branch or --expect.driver cannot choose another")
    if args.driver_only and (args.bake or args.runtime not in ("auto", "none") or args.expect_toolkit):
        parser.error("--driver-only goes with none of --bake, --runtime and --expect.toolkit")
    if args.gpu:
        try:
            image.device_id(vendors.named(args.vendor), args.gpu)
        except ValueError as error:
            parser.error(f"--gpu: {error}")
    return replace(
        options.repair_options(args),
        runtime="none" if args.driver_only else args.runtime,
        driver_only=args.driver_only,
        vendor=args.vendor or "",
        driver_package=args.driver_package,
        stage="bake" if args.bake else "first_boot" if args.first_boot else "install",
        gpu=args.gpu,
        fabric_manager=args.fabric_manager,
        program=session.PROGRAM,
    )


def _package_file(text: str) -> PackageFile:
    path = Path(text).absolute()
    file = local_driver.parse(str(path))
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    try:
        with path.open("rb") as stream:
            if not stream.read(8).startswith(_PACKAGE_MAGIC):
                raise ValueError(f"{path} is not a package; a failed download may have left it")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return file


def _wait_for_packages(engine: Engine) -> None:
    """On a first boot, unattended upgrades are often at work, and their packages look broken until they finish."""
    machine = engine.machine
    deadline = machine.now() + StepTimeouts().lock
    if packages.is_busy(machine.root):
        screen.show(["Waiting for another package manager to finish."])
    while packages.is_busy(machine.root) and machine.now() < deadline:
        machine.sleep(1)
