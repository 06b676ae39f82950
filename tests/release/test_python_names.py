"""Every released import path, public name and signature still works."""

import ast
import importlib
import inspect
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from exporter import aliases
from tests.release import python_names


def released():
    by_module = defaultdict(set)
    for file in (Path(__file__).parent / "python-names").iterdir():
        for line in file.read_text().splitlines():
            module, _, entry = line.partition(":")
            by_module[module].add(entry)
    return by_module


RELEASED = released()


def parameters(signature):
    """Return the positional names in order, the keyword-only names, the required names, and any * or ** argument."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [each.arg for each in found.posonlyargs + found.args]
    required = set(positional[: len(positional) - len(found.defaults)])
    required |= {each.arg for each, default in zip(found.kwonlyargs, found.kw_defaults, strict=True) if not default}
    stars = {star for star, present in (("*", found.vararg), ("**", found.kwarg)) if present}
    return positional, {each.arg for each in found.kwonlyargs}, required, stars


def accepts_every_old_call(old, new):
    old_positional, old_keywords, old_required, old_stars = parameters(old)
    positional, keywords, required, stars = parameters(new)
    return (
        positional[: len(old_positional)] == old_positional
        and old_keywords <= {*positional, *keywords}
        and required <= old_required
        and old_stars <= stars
    )


def problem(module, entry):
    path, bracket, rest = entry.partition("(")
    name, _, member = path.partition(".")
    if not hasattr(module, name):
        return f"{name} is gone: add a row to exporter/aliases.py"
    value = getattr(module, name)
    if member and member not in python_names.members(value):
        return f"{path} is gone"
    if not bracket:
        return ""
    now = python_names.arguments(getattr(value, member) if member else value)
    if not now or not accepts_every_old_call(bracket + rest, now):
        return f"{entry} is now {path}{now}"
    return ""


@pytest.mark.parametrize("path", sorted(RELEASED))
def test_a_released_module_offers_all_that_it_did(path):
    module = importlib.import_module(path)
    problems = [problem(module, entry) for entry in sorted(RELEASED[path]) if entry]
    assert list(filter(None, problems)) == []


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("(a, b=None, extra=None, *, c=None)", True),
        ("(a=None, b=None, c=None)", True),
        ("(renamed, b=None, *, c=None)", False),
        ("(a, b, *, c=None)", False),
        ("(a, b=None)", False),
        ("(a, b=None, *, c=None, extra)", False),
    ],
)
def test_a_signature_may_grow_only_by_optional_arguments(new, accepted):
    assert accepts_every_old_call("(a, b=None, *, c=None)", new) is accepted


@pytest.mark.parametrize("old", aliases.MOVED)
def test_an_alias_is_a_released_name_for_the_same_object(old):
    def resolve(path):
        module, _, name = path.partition(":")
        return (
            inspect.unwrap(getattr(importlib.import_module(module), name)) if name else importlib.import_module(module)
        )

    module, _, name = old.partition(":")
    assert name in {entry.partition("(")[0] for entry in RELEASED[module]}
    assert resolve(old) is resolve(aliases.MOVED[old])


@pytest.mark.parametrize(
    "program",
    [
        "import remediator.plan.toolkit; remediator.plan.toolkit.cdi",
        "from remediator.plan import toolkit; toolkit.cdi",
        "from remediator.cluster.mirror import Mirror",
        "from remediator.plan.case import *; Wishes, Survey",
    ],
)
def test_an_old_import_works_as_a_programs_first(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr == ""
