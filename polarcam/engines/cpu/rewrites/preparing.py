"""Gives a graph the types that the processor has, and folds what its size makes constant."""

from typing import Any

from polarcam.engines.cpu.operations import openvino, opset13, passes
from polarcam.engines.cpu.rewrites.nodes import large_nodes


def names_in_float16(graph: Any) -> set[str]:
    nodes = graph.get_ordered_ops()
    return {node.get_friendly_name() for node in nodes if node.get_output_element_type(0) == openvino.Type.f16}


def replace_float16(graph: Any, precision: Any) -> None:
    """x86 computes in bfloat16 or in float32."""
    for node in graph.get_ordered_ops():
        is_entry = node.get_type_name() in ("Constant", "Convert")
        if is_entry and node.get_output_element_type(0) == openvino.Type.f16:
            source = node.input_value(0) if node.get_type_name() == "Convert" else node.output(0)
            readers, converted = node.output(0).get_target_inputs(), opset13.convert(source, precision)
            for reader in readers:
                reader.replace_source_output(converted.output(0))
    graph.validate_nodes_and_infer_types()


def simplify(graph: Any) -> None:
    """The other rewrites read weights and places that the graph works out, and do not look past conversions."""
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(graph)
    distinct: dict[object, Any] = {}
    for node in large_nodes(graph, "Constant"):  # each sampling folds its own copy of the cells' places
        if (first := distinct.setdefault((*node.shape, node.get_data().tobytes()), node)) is not node:
            node.output(0).replace(first.output(0))
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Convert" and node.get_input_element_type(0) == node.get_output_element_type(0):
            node.output(0).replace(node.input_value(0))
