"""Seeded faults for real models, planted in a copy of the file or in tests/modules/planted.c."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

OTHER_OPS = {
    "Add": ["Sub", "Max"],
    "Sub": ["Add"],
    "Mul": ["Add"],
    "Div": ["Mul"],
    "Relu": ["LeakyRelu", "Elu", "Abs"],
    "Erf": ["Tanh"],
    "Sqrt": ["Abs"],
    "Softmax": ["LogSoftmax"],
    "ReduceMean": ["ReduceMax"],
}
OTHER_SETTINGS = {
    "LayerNormalization": ["epsilon=0.001", "epsilon=0.1"],
    "Softmax": ["axis=2"],
    "ReduceMean": ["axes=1"],
    "Gemm": ["alpha=1.01", "beta=0.0"],
    "Conv": ["pads=2+2+0+0", "pads=1+0+1+2"],
    "MaxPool": ["pads=2+2+0+0"],
}
WEIGHT_CHANGES = [("scale", "1.001"), ("scale", "1.05"), ("element", "0.05"), ("element", "1.0")]


@dataclass(frozen=True)
class Plant:
    """As the module's key has it."""

    node: str
    kind: str
    argument: str
    when: str = "always"

    def culprits(self) -> set[str]:
        return {self.node, self.when} - {"always", "hidden"}

    def __str__(self) -> str:
        return "|".join((self.node, self.kind, self.argument, self.when))


def float_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those that compute float32 from the inputs' values. The graph must declare its types."""
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.value_info, *graph.output]}
    from_data = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and from_data.intersection(node.input):
            from_data.update(node.output)
            if types.get(node.output[0]) == onnx.TensorProto.FLOAT:
                yield node


def weight_of(graph: onnx.GraphProto, node: onnx.NodeProto) -> onnx.TensorProto | None:
    weights = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    return next((weights[name] for name in node.input if name in weights), None)


def changes_for(graph: onnx.GraphProto, node: onnx.NodeProto, what: str) -> list[tuple[str, str]]:
    if what == "weight":
        return WEIGHT_CHANGES if weight_of(graph, node) else []
    if what == "operator":
        return [("op", other) for other in OTHER_OPS.get(node.op_type, [])]
    pads = [list(a.ints) for a in node.attribute if a.name == "pads"]
    fits = node.op_type not in ("Conv", "MaxPool") or pads == [[1, 1, 1, 1]]
    return [("set", other) for other in OTHER_SETTINGS.get(node.op_type, []) if fits]


def draw(graph: onnx.GraphProto, rng: random.Random, what: str, when: str) -> Plant:
    """`what` is weight, attribute or operator, and `when` always, hidden or fused."""
    nodes = list(float_nodes(graph))
    while True:
        node = rng.choice(nodes)
        changes = changes_for(graph, node, what)
        readers = [other.name for other in nodes if node.output[0] in other.input]
        if changes and (readers or when == "always"):
            condition = rng.choice(readers) if when == "fused" else when
            return Plant(node.name, *rng.choice(changes), condition)


def plant_in(model: onnx.ModelProto, plant: Plant, folder: Path) -> None:
    """The model's external data, which lies in `folder`, stays as it is."""
    (node,) = (node for node in model.graph.node if node.name == plant.node)
    if plant.kind == "op":
        node.op_type = plant.argument
    elif plant.kind == "set":
        name, text = plant.argument.split("=")
        numbers = [float(word) if "." in word else int(word) for word in text.split("+")]
        others = [attribute for attribute in node.attribute if attribute.name != name]
        value = numbers if name in ("pads", "axes") else numbers[0]
        del node.attribute[:]
        node.attribute.extend([*others, onnx.helper.make_attribute(name, value)])
    else:
        weight, old = weight_of(model.graph, node), onnx.TensorProto()
        assert weight
        old.CopyFrom(weight)
        values = numpy_helper.to_array(old, str(folder)).copy()
        if plant.kind == "scale":
            values *= float(plant.argument)
        else:
            values.flat[values.size // 3] += float(plant.argument)
        model.graph.initializer.append(
            numpy_helper.from_array(values, f"{old.name} in {node.name}")
        )
        node.input[list(node.input).index(old.name)] = model.graph.initializer[-1].name
