"""Parse YAML 1.2, with limits on size and depth. `1e-3` is a number, and `no` is a string."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from harness.errors import InputError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 10
MAX_VALUES = 20_000  # after aliases are expanded


class _CoreSchemaConstructor(SafeConstructor):
    """The core schema of YAML 1.2 has no dates, so `2024-01-01` is a string."""


_CoreSchemaConstructor.add_constructor(
    "tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str
)


def parse_yaml(text: str, origin: str) -> Any:
    """Return the value of the document `text`. `origin` names its source in error messages."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _CoreSchemaConstructor
    parser.max_depth = MAX_DEPTH
    try:
        if (root := parser.compose(text)) is None:
            return None
        _validate_nodes(root)
        return parser.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise InputError(f"{origin} is nested more than {MAX_DEPTH} levels deep.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}.") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from None


def _validate_nodes(root: Node) -> None:
    """Check the node graph before construction, since aliases can multiply or be recursive."""
    stack = [(root, 1)]
    node_count = 0
    while stack:
        node, depth = stack.pop()
        node_count += 1
        if depth > MAX_DEPTH or node_count > MAX_VALUES:
            raise YAMLError(f"it has over {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, MappingNode):
            seen_keys = set()
            for key, child in node.value:
                if not isinstance(key, ScalarNode) or key.value in seen_keys:
                    problem = f"the key {key.value!s:.40} is repeated, or is not a name"
                    raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
                stack.append((child, depth + 1))
