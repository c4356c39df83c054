"""Conversion between YAML 1.2 text and plain Python values."""

import io
import re
import sys
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeRepresenter, ScalarNode, YAMLError

MAX_YAML_NODE_COUNT = 100_000
"""The limit on the keys, values and collections of a document, with its aliases expanded."""

# Strings that need no quotes in YAML 1.2, but that YAML 1.1 reads as a boolean or as syntax.
_NEEDS_QUOTES = re.compile(r"^(yes|no|on|off)$|[?:]", re.IGNORECASE)


def parse_yaml(content: bytes) -> Any:
    """Parse one document into dicts, lists and scalars.

    Raises:
        YAMLError: For invalid syntax, a duplicate key, or more than `MAX_YAML_NODE_COUNT` nodes.
    """
    # The optional C extension parses YAML 1.1.
    yaml = YAML(typ="safe", pure=True)
    if (root := yaml.compose(content)) is None:
        return None
    _validate_nodes(root)
    return yaml.constructor.construct_document(root)


def format_yaml(document: Any) -> str:
    """Format dicts, lists and scalars as YAML, in insertion order and without aliases.

    YAML 1.1 parsers, such as PyYAML, read the same values from the result.
    """
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _PortableRepresenter
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = sys.maxsize  # ruamel.yaml leaves trailing spaces where it wraps a line
    yaml.dump(document, stream)
    return stream.getvalue()


def _validate_nodes(root: Node) -> None:
    """Traverse the document with aliases expanded, so that a cyclic alias also hits the limit."""
    pending, node_count = [root], 1
    while pending:
        node = pending.pop()
        if isinstance(node, ScalarNode):
            continue
        children = node.value
        if isinstance(node, MappingNode):
            _validate_unique_keys(node)
            children = [child for pair in node.value for child in pair]
        node_count += len(children)
        if node_count > MAX_YAML_NODE_COUNT:
            raise YAMLError(
                f"with its aliases expanded, it exceeds the limit of {MAX_YAML_NODE_COUNT:,} "
                "keys and values."
            )
        pending.extend(children)


def _validate_unique_keys(mapping: MappingNode) -> None:
    """ruamel.yaml omits its own check in a mapping that has a merge key (<<)."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if key.value in seen:
                line_number = key.start_mark.line + 1
                raise YAMLError(f"the key {key.value!r} is given twice (line {line_number})")
            seen.add(key.value)


class _PortableRepresenter(SafeRepresenter):
    """Writes scalars in forms that YAML 1.1 and YAML 1.2 read alike."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(
        self, tag: Any, value: Any, style: Any = None, anchor: Any = None
    ) -> ScalarNode:
        if str(tag).endswith(":float") and "." not in value:
            value = value.replace("e", ".0e")
        elif str(tag).endswith(":str") and _NEEDS_QUOTES.search(value):
            style = "'"
        return super().represent_scalar(tag, value, style, anchor)
