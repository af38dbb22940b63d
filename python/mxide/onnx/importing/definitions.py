"""The standard's own definitions of some operators in terms of others."""

from __future__ import annotations

from typing import Any, Callable

import onnx

from ..refusals import require

STANDARD_DOMAINS = ("", "ai.onnx")


def has_definition(schema: Any) -> bool:
    # That of Bernoulli draws 1 with the probability of 0.
    return bool(schema.has_function or schema.has_context_dependent_function) and schema.name != "Bernoulli"


def function_of(node: Any, schema: Any, types: list[Any], opset: int) -> Any:
    plain = [version for version in schema.function_opset_versions if version <= opset]
    if plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(max(plain)))
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= opset]
    require(typed, "")
    context = [node.SerializeToString(), [one.SerializeToString() for one in types]]
    return onnx.FunctionProto.FromString(schema.get_context_dependent_function_with_opset_version(max(typed), *context))


def definition(
    node: Any, schema: Any, types: list[Any], opset: int, new_name: Callable[[str], str]
) -> tuple[list[Any], int]:
    """The nodes that take the place of one with inputs of these types, and their operator set."""
    function = function_of(node, schema, types, opset)
    require(function.node, "")

    # An input that is left out has an empty name.
    names = dict.fromkeys(["", *function.input], "")
    names.update(zip(function.input, node.input))
    names.update({formal: actual for formal, actual in zip(function.output, node.output) if actual})
    attributes = {name: one.default_value for name, one in schema.attributes.items() if one.default_value.name}
    attributes.update({one.name: one for one in node.attribute})

    calls = []
    for inner in function.node:
        names.update({name: new_name(node.op_type) for name in inner.output if name not in names})
        inputs = [names[name] for name in inner.input]
        outputs = [names[name] for name in inner.output]
        call = onnx.helper.make_node(inner.op_type, inputs, outputs)
        for attribute in inner.attribute:
            given = attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                call.attribute.append(given)
                call.attribute[-1].name = attribute.name
        calls.append(call)
    return calls, max(one.version for one in function.opset_import if one.domain in STANDARD_DOMAINS)
