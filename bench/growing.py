"""Models that grow in one way each, by the number that they are given."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.parser
from onnx.helper import make_function, make_graph, make_model, make_node, make_opsetid
from onnx.numpy_helper import from_array

OPSETS = [make_opsetid("", 21), make_opsetid("own", 1)]


def value(name: str, shape: Sequence[int | str] = ("N", 4)) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def model_of(
    nodes: list[onnx.NodeProto],
    inputs: Sequence[str],
    outputs: Sequence[str],
    weights: Sequence[onnx.TensorProto] = (),
    functions: Sequence[onnx.FunctionProto] = (),
) -> onnx.ModelProto:
    graph = make_graph(nodes, "main", [*map(value, inputs)], [*map(value, outputs)], weights)
    return make_model(graph, opset_imports=OPSETS, ir_version=10, functions=functions)


def chain(size: int) -> onnx.ModelProto:
    """Two nodes in five fold away, and one reads a symbolic shape."""
    nodes = []
    for i in range(size // 5):
        nodes += [
            make_node("Constant", [], [f"c{i}"], value_float=float(i % 7)),
            make_node("Sqrt", [f"c{i}"], [f"r{i}"]),
            make_node("Max", [f"x{i}", f"r{i}"], [f"m{i}"]),
            make_node("Shape", [f"m{i}"], [f"s{i}"]),
            make_node("Reshape", [f"m{i}", f"s{i}"], [f"x{i + 1}"]),
        ]
    return model_of(nodes, ["x0"], [f"x{size // 5}"])


def layers(size: int) -> onnx.ModelProto:
    """Each product has a weight of its own, and all share a bias."""
    nodes, weights = [], [from_array(np.zeros(4, np.float32), "b")]
    for i in range(size // 3):
        weights.append(from_array(np.eye(4, dtype=np.float32)[::-1], f"w{i}"))
        nodes += [
            make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            make_node("Add", [f"p{i}", "b"], [f"a{i}"]),
            make_node("Relu", [f"a{i}"], [f"x{i + 1}"]),
        ]
    return model_of(nodes, ["x0"], [f"x{size // 3}"], weights)


def fan(size: int) -> onnx.ModelProto:
    """One value has that many readers, and one node that many inputs."""
    nodes = [make_node("LeakyRelu", ["x"], [f"r{i}"], alpha=i / size) for i in range(size)]
    return model_of([*nodes, make_node("Max", [f"r{i}" for i in range(size)], ["y"])], ["x"], ["y"])


def ports(size: int) -> onnx.ModelProto:
    """As many inputs and outputs as nodes."""
    nodes = [make_node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(size)]
    return model_of(nodes, [n.input[0] for n in nodes], [n.output[0] for n in nodes])


def branches(size: int) -> onnx.ModelProto:
    nodes = [
        make_node("ReduceMin", ["x0"], ["least"], keepdims=0),
        make_node("IsNaN", ["least"], ["odd"]),
    ]
    for i in range(size // 3):
        first, second = (
            make_graph([make_node(op, [f"x{i}"], [f"{op}{i}"])], op, [], [value(f"{op}{i}")])
            for op in ("Neg", "Abs")
        )
        nodes.append(make_node("If", ["odd"], [f"x{i + 1}"], then_branch=first, else_branch=second))
    return model_of(nodes, ["x0"], [f"x{size // 3}"])


def functions(size: int) -> onnx.ModelProto:
    body = [make_node("Neg", ["a"], ["b"])]
    defined = [make_function("own", f"F{i}", ["a"], ["b"], body, OPSETS) for i in range(size // 2)]
    nodes = [make_node(f"F{i}", [f"x{i}"], [f"x{i + 1}"], domain="own") for i in range(size // 2)]
    return model_of(nodes, ["x0"], [f"x{size // 2}"], functions=defined)


def names(size: int) -> onnx.ModelProto:
    """A hundred nodes, whose names differ only after that many bytes."""
    named = [f"{'n' * size}{i}" for i in range(101)]
    nodes = [make_node("Neg", [named[i]], [named[i + 1]], f"{named[i]}_") for i in range(100)]
    return model_of(nodes, named[:1], named[-1:])


def appends(size: int) -> onnx.ModelProto:
    """A loop that adds to a sequence that many times."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        main (float[N, 4] x) => (float[M, 4] y) {
    none = SequenceEmpty() all =
        Loop(n, "", none)<body = step(int64 i, bool go, seq(float[N, 4]) a) =>(
            bool on, seq(float[N, 4]) b){on = Identity(go) b = SequenceInsert(a, x)} > y =
            ConcatFromSequence<axis = 0>(all) }""")
    model.graph.initializer.append(from_array(np.array(size), "n"))
    return model
