"""Parses the YAML that programs write, several times faster than PyYAML's own parser does.

An 8-GPU node's CDI spec has over a thousand lines. libyaml reads those quickly, but PyYAML's binding builds the tree by
recursion in C, and crashes on deep nesting. So libyaml only parses, and Python builds the tree, which raises
RecursionError instead.
"""

from typing import Any

import yaml
from yaml.composer import Composer


def load(text: str) -> Any:
    if not yaml.__with_libyaml__:
        return yaml.safe_load(text)

    class Loader(Composer, yaml.CSafeLoader):
        def __init__(self, stream: str) -> None:
            yaml.CSafeLoader.__init__(self, stream)
            Composer.__init__(self)

    return yaml.load(text, Loader)
