"""A YAML loader that reads a file as its author meant it, where PyYAML's own would silently read something else."""

import re
from typing import Any

import yaml

MAX_NODES = 200_000  # after aliases are expanded; a file at the size limit with none has fewer

# YAML 1.1 reads 074 as octal, and 20:00 as a number in base 60.
_ONLY_LOOKS_LIKE_A_NUMBER = re.compile(r"[-+]?0[0-9_]+|.*:.*")


class RefusedError(yaml.MarkedYAMLError):
    """The file is valid YAML, but cannot be what was meant. `problem` quotes no value."""


class Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _expanded_size(node, {})
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_number = node.tag in ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
        if is_number and isinstance(node.value, str) and _ONLY_LOOKS_LIKE_A_NUMBER.fullmatch(node.value):
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):
            kind = node.tag.rpartition(":")[2]
            raise RefusedError(problem=f"this value is no {kind}", problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets the second of two equal keys win, which would silently drop a user or a setting."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise RefusedError(problem=f"{key.value[:60]!r} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    """Count the nodes as if each alias were written out, since a few lines of aliases can stand for billions."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = MAX_NODES  # what a node that contains itself counts as
        children = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    if sizes[id(node)] >= MAX_NODES:
        problem = f"with its aliases written out, it has more than {MAX_NODES:,} values"
        raise RefusedError(problem=problem, problem_mark=node.start_mark)
    return sizes[id(node)]
