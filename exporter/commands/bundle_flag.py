"""`--bundle`, with which `doctor` and `plan` judge a saved node in place of this one."""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from exporter.commands import host_flags
from exporter.host.facts import Expected

if TYPE_CHECKING:
    from exporter.bundle.contents import Bundle

_ONLY_ON_THE_NODE = ("--host.root", "--host.kmsg", "--host.kmsg-drill", "--host.xid-actions", "--host.bmc")


def add_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "judge the node that `nvidia-gpu-exporter bundle` saved in this file, and not this machine"
    parser.add_argument("--bundle", metavar="FILE", help=help_text)


def opened(parser: argparse.ArgumentParser, args: argparse.Namespace) -> "Bundle | None":
    """Return the bundle, if one is named. What the command line expects of the node outranks what was saved."""
    if args.bundle is None:
        return None
    from exporter.bundle import archive, contents  # only now, since `plan` must answer quickly

    for flag in _ONLY_ON_THE_NODE:
        if getattr(args, flag[2:].replace(".", "_").replace("-", "_")):
            parser.error(f"{flag} says how to read a node, so give it to `bundle`; it cannot be used with --bundle")
    try:
        bundle = contents.load(Path(args.bundle))
    except archive.BundleError as error:
        parser.error(f"{args.bundle!r} is refused as a bundle: {error}")
    for remark in bundle.remarks:
        print(remark, file=sys.stderr)
    expected = _merged(bundle.facts.expected, host_flags.settings(args).expected)
    return replace(bundle, facts=replace(bundle.facts, expected=expected))


def _merged(saved: Expected, given: Expected) -> Expected:
    for field in fields(Expected):
        value = getattr(given, field.name)
        if isinstance(value, tuple):
            saved = replace(saved, **{field.name: (*getattr(saved, field.name), *value)})  # type: ignore[arg-type]
        elif value != field.default:
            saved = replace(saved, **{field.name: value})
    return saved
