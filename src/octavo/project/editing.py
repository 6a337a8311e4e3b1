"""Adding an entry to a YAML file as a person would. Every other byte stays, which no round trip promises."""

import io
import json
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter


def with_entry(text: str, section: str, name: str, entry: dict[str, Any]) -> str:
    """`text` with `name: entry` last in the top-level mapping `section`. Lines must end in a bare newline."""
    text = text if text.endswith("\n") or not text else f"{text}\n"
    document = YAML(typ="safe", pure=True).compose(text)
    found = [(key, value) for key, value in (document.value if document else ()) if key.value == section]
    if not found:
        return text + _block({section: {name: entry}}, 0)
    key, value = found[0]
    start, end = value.start_mark.index, value.end_mark.index
    if start == end:  # the marks of a value that was left out lie at whatever comes next
        start = end = text.index(":", key.end_mark.index) + 1
    if not isinstance(value, MappingNode) or not value.value:  # {}, null or nothing
        head, tail = text[:start].rstrip(" "), text[end:]
        rest_of_line, _, below = tail.partition("\n")
        return f"{head}{rest_of_line}\n{_block({name: entry}, 2)}{below}"
    if value.flow_style:
        inside = text.index("{", start) + 1
        return f"{text[:inside]}{json.dumps({name: entry}, ensure_ascii=False)[1:-1]}, {text[inside:]}"
    at = text.index("\n", _last_index(value) - 1) + 1
    return text[:at] + _block({name: entry}, value.value[0][0].start_mark.column) + text[at:]


def _last_index(node: Node) -> int:
    """Where a node's own text ends. A block's end mark lies beyond the comments that introduce the next one."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    children = [part for pair in node.value for part in pair] if isinstance(node, MappingNode) else node.value
    return max(_last_index(child) for child in children if child.start_mark.index < child.end_mark.index)


def _block(mapping: dict[str, Any], indent: int) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width, yaml.allow_unicode = False, 4096, True
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.Representer = _Representer
    stream = io.StringIO()
    yaml.dump(mapping, stream)
    return textwrap.indent(stream.getvalue(), " " * indent)


class _Representer(SafeRepresenter):
    """Lists on one line, as in `size: [224, 224]`."""


_Representer.add_representer(list, lambda self, items: self.represent_sequence("tag:yaml.org,2002:seq", items, True))
