"""Lists the Python names that a release offers, one a line, with the arguments of each function and class.

To pin a release, run this file with that release's interpreter, and save the output as `python-names/VERSION.txt`.
"""

import ast
import dataclasses
import dis
import importlib
import inspect
import pkgutil

PACKAGES = ("exporter", "remediator")


def lines():
    for module in _modules():
        yield module.__name__
        for name in _defined_in(module):
            value = getattr(module, name)
            yield f"{module.__name__}:{name}{arguments(value)}"
            for member in members(value) if inspect.isclass(value) and _is_ours(value) else ():
                yield f"{module.__name__}:{name}.{member}{arguments(getattr(value, member, None))}"


def arguments(value):
    """Return a signature such as `(a, b=None, *, c)`, in which every default is None, or "" if there is none."""
    if not _is_ours(value) or not (inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))):
        return ""
    try:
        signature = inspect.signature(value)
    except ValueError:  # an exception with no constructor of its own
        return ""
    bare = [
        parameter.replace(
            annotation=parameter.empty, default=parameter.empty if parameter.default is parameter.empty else None
        )
        for parameter in signature.parameters.values()
    ]
    return str(inspect.Signature(bare))


def members(kind):
    """Return a class's public methods, properties and fields, and the attributes that its constructor sets."""
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in filter(_is_ours, kind.__mro__):
        names.update(vars(base))
        if constructor := getattr(vars(base).get("__init__"), "__code__", None):
            names.update(_stored_attributes(constructor))
    return sorted(name for name in names if not name.startswith("_"))


def _stored_attributes(code):
    return [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "STORE_ATTR"]


def _is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES


def _modules():
    for package in map(importlib.import_module, PACKAGES):
        yield package
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            yield importlib.import_module(found.name)


def _defined_in(module):
    names = list(getattr(module, "__all__", ()))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = [part for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
            names += [part.id for part in stored if hasattr(module, part.id)]
    return sorted({name for name in names if not name.startswith("_")})


if __name__ == "__main__":
    print("\n".join(lines()))
