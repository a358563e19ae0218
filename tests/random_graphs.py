"""Seeded random graphs that mix data, constants and shape arithmetic."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

BATCHES = (2, 3)


class Builder:
    """Every value is a float tensor, with its shape for each of BATCHES."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.count = [], [], 0
        self.values = [("x", [(n, 4, 6) for n in BATCHES])]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        tensor = numpy_helper.from_array(np.asarray(value), self.name())
        if self.random.random() < 0.5:
            return self.node("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def floats(self, *shape):
        return self.constant(self.random.uniform(-1, 1, shape).astype(np.float32))

    def size(self, x, axis):
        if self.random.random() < 0.5:
            return self.node("Shape", x, start=axis, end=axis + 1)
        return self.node("Gather", self.node("Shape", x), self.constant([axis]))

    def fresh(self, x, shapes):
        shape = tuple(self.random.integers(1, 5, self.random.integers(1, 4)))
        return self.floats(*shape), [shape] * len(shapes)

    def unary(self, x, shapes):
        return self.node(self.pick(["Tanh", "Neg", "Abs", "Sin", "Softmax", "Identity"]), x), shapes

    def binary(self, x, shapes):
        other = self.pick([name for name, own in self.values if own == shapes])
        return self.node(
            self.pick(["Add", "Sub", "Max", "Mul"]), self.node("Tanh", other), x
        ), shapes

    def transpose(self, x, shapes):
        order = self.random.permutation(len(shapes[0])).tolist()
        return self.node("Transpose", x, perm=order), [tuple(s[i] for i in order) for s in shapes]

    def reshape(self, x, shapes):
        axis = int(self.random.integers(len(shapes[0])))
        to = self.node("Concat", self.constant([-1]), self.size(x, axis), axis=0)
        return self.node("Reshape", x, to), [(int(np.prod(s)) // s[axis], s[axis]) for s in shapes]

    def slice(self, x, shapes):
        start, end = self.random.integers(-5, 6, 2).tolist()
        step, end = self.pick([1, 1, 2, -1, -2]), self.pick([end, end, 2**62, -(2**62)])
        cut = [(len(range(s[0])[max(start, -s[0]) : end : step]), *s[1:]) for s in shapes]
        bounds = [self.constant([n]) for n in (start, end, 0, step)]
        return (self.node("Slice", x, *bounds), cut) if all(s[0] for s in cut) else (x, shapes)

    def halve(self, x, shapes):
        end = self.node(
            "Div", self.node("Add", self.size(x, 0), self.constant([1])), self.constant([2])
        )
        return self.node("Slice", x, self.constant([0]), end), [
            ((s[0] + 1) // 2, *s[1:]) for s in shapes
        ]

    def concat(self, x, shapes):
        filled = self.node("ConstantOfShape", self.node("Shape", x))
        return self.node("Concat", x, filled, axis=0), [(2 * s[0], *s[1:]) for s in shapes]

    def scale_by_size(self, x, shapes):
        size = self.node("Cast", self.size(x, int(self.random.integers(len(shapes[0])))), to=1)
        whole = self.node("Cast", self.node("Mul", size, self.constant(np.float32(0.75))), to=7)
        return self.node("Add", x, self.node("Cast", whole, to=1)), shapes

    def matmul(self, x, shapes):
        if shapes[0][-1] != shapes[1][-1]:
            return x, shapes
        weight = self.node("Transpose", self.floats(3, shapes[0][-1]))
        return self.node("MatMul", x, weight), [(*s[:-1], 3) for s in shapes]

    def pool(self, x, shapes):
        wide = self.node("Reshape", x, self.constant([1, 1, -1]))
        stride, pad = self.pick([1, 2, 3]), self.pick([0, 1])
        pooled = self.node(
            "MaxPool", wide, kernel_shape=[1 + 2 * pad], strides=[stride], pads=[pad] * 2
        )
        return pooled, [(1, 1, (int(np.prod(s)) - 1) // stride + 1) for s in shapes]

    def branch(self, x, shapes):
        test = self.node(self.pick(["Greater", "Equal"]), self.size(x, 0), self.constant([2]))
        outer, bodies = self.nodes, {}
        for key in ("then_branch", "else_branch"):
            self.nodes = []
            result = self.node("Add", self.unary(x, shapes)[0], self.node("Cos", self.floats()))
            output = helper.make_tensor_value_info(result, 1, None)
            bodies[key] = helper.make_graph(self.nodes, key, [], [output])
        self.nodes = outer
        return self.node("If", test, **bodies), shapes

    STEPS = (
        fresh,
        unary,
        binary,
        transpose,
        reshape,
        slice,
        halve,
        concat,
        scale_by_size,
        matmul,
        pool,
        branch,
    )


def random_model(seed, steps=14):
    builder = Builder(seed)
    for _ in range(steps):
        builder.values.append(
            builder.pick(Builder.STEPS)(builder, *builder.pick(builder.values[-5:]))
        )
    outputs = [onnx.ValueInfoProto(name=builder.node("Neg", name)) for name, _ in builder.values]
    x = helper.make_tensor_value_info("x", 1, ["N", 4, 6])
    graph = helper.make_graph(builder.nodes, "random", [x], outputs, builder.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
