"""The table of converters.

To add one, write a function from a `Node` to its result, or a list of them, under `@converts`. One that
returns None leaves the node to ONNX's own definition of the operator.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue

Result = OnnxValue | list[OnnxValue]
Converter = Callable[[Node], Result]
CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, domain: str = "") -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update({f"{domain}.{name}" if domain else name: converter for name in names})
        return converter

    return register


def converts_microsoft(*names: str) -> Callable[[Converter], Converter]:
    return converts(*names, domain="com.microsoft")


def convert_as(name: str, node: Node, inputs: list[OnnxValue], **defaults: Any) -> Any:
    """Run another operator's converter on other inputs. The node's attributes override `defaults`."""
    op_type, attrs = name.rpartition(".")[2], defaults | node.attrs
    return CONVERTERS[name](dataclasses.replace(node, op_type=op_type, inputs=inputs, attrs=attrs))
