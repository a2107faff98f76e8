"""Finds the nodes of a graph that a rewrite looks for."""

import math
from typing import Any

FEWEST_KERNEL_VALUES = 100_000  # below this, the call into Python costs more than it saves


def sources_of(node: Any, *kinds: str) -> list[Any]:
    """The nodes that feed this one, if they are of these kinds."""
    sources = [port.get_node() for port in node.input_values()][: len(kinds)]
    return sources if [each.get_type_name() for each in sources] == list(kinds) else []


def large_nodes(graph: Any, kind: str) -> list[Any]:
    nodes = (node for node in graph.get_ordered_ops() if node.get_type_name() == kind)
    return [node for node in nodes if math.prod(node.shape) >= FEWEST_KERNEL_VALUES]
