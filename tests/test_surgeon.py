"""Cutting, inserting, pruning and stripping; plug-ins; and what a runner supports."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import yaml
from support import checked, dims_of, f32, i64, model, normal, ops_in, runtime, weights_in

CHAIN = "(float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Neg(a) c = Exp(b) y = Add(c, x) }"


def test_extract_finds_types_and_checks_the_part(plumb):
    model(CHAIN)
    assert "Verified" in plumb(
        "surgeon extract model.onnx --inputs a:auto:auto --outputs c:auto -o out.onnx"
    )
    graph = checked("out.onnx").graph
    assert ops_in(graph) == ["Neg", "Exp"]
    assert [(v.name, dims_of(v)) for v in (*graph.input, *graph.output)] == [
        ("a", ["N", 4]),
        ("c", ["N", 4]),
    ]
    plumb("surgeon extract model.onnx --inputs a,7x4,float32 --outputs c,auto -o out.onnx")
    assert dims_of(checked("out.onnx").graph.output[0]) == [7, 4]
    plumb.refuses("surgeon extract model.onnx --outputs cc:auto -o out.onnx", "'cc'")
    plumb.refuses("surgeon extract model.onnx --inputs a:[1,4]:flaot -o out.onnx", "flaot")


def test_extract_keeps_an_input_that_a_branch_reads(plumb):
    model("""(float[2] x, bool c) => (float[2] y) { h = Neg(x) y = If(c) <
      then_branch = p () => (float[2] t) { t = Add(h, x) }, else_branch = q () =>
      (float[2] e) { e = Abs(h) }> }""")
    assert "also needs the input 'x'" in plumb(
        "surgeon extract model.onnx --inputs h:auto:auto c:auto:auto -o out.onnx"
    )
    checked("out.onnx")
    assert list(runtime("out.onnx", h=f32(1, 2), c=np.array(True), x=f32(5, 5))["y"]) == [6, 7]


def test_extract_runs_the_model_for_a_type_that_inference_cannot_tell(plumb):
    model(
        "(float[3] x) => (float[3] y) { a:0 = ai.onnx.ml.Binarizer(x) y = Neg(a:0) }".replace(
            "a:0", '"a:0"'
        ),
        domains=', "ai.onnx.ml": 1',
    )
    plumb("surgeon extract model.onnx --inputs a:0:auto:auto -o out.onnx")
    assert dims_of(checked("out.onnx").graph.input[0]) == [3]


def test_extract_cuts_one_output_of_several_and_leaves_a_broken_part_behind(plumb):
    model(
        """(float[4] x) => (float[2] y, z) { a, b = Split<num_outputs=2>(x) y = Sub(a, b)
          z = Relu(lost) }"""
    )
    plumb("surgeon extract model.onnx --inputs a:auto:auto --outputs y:auto -o out.onnx")
    checked("out.onnx")
    assert list(runtime("out.onnx", a=f32(9, 9), x=f32(1, 2, 3, 4))["y"]) == [6, 5]


def test_insert_replaces_and_splices(plumb):
    model(CHAIN)
    plumb(
        """surgeon insert model.onnx --op LeakyRelu --attrs alpha=0.5 --name n --inputs x
          --outputs c -o out.onnx"""
    )
    assert ops_in(checked("out.onnx").graph) == ["LeakyRelu", "Add"]
    assert runtime("out.onnx", x=np.full((1, 4), -2, np.float32))["y"][0, 0] == -3
    suffix = "_polygraphy_surgeon_insert_output"
    for name, edge in (
        ("a", ("a", "a" + suffix)),
        ("y", ("y" + suffix, "y")),
        ("x", ("x", "x" + suffix)),
    ):
        plumb(f"surgeon insert model.onnx --op Sin --inputs {name} --outputs {name} -o out.onnx")
        graph = checked("out.onnx").graph
        assert len(graph.node) == 5
        assert [(*n.input, *n.output) for n in graph.node if n.op_type == "Sin"] == [edge]


def test_insert_types_attributes_and_refuses_what_cannot_work(plumb):
    model(CHAIN)
    insert = "surgeon insert model.onnx -o out.onnx"
    plumb(
        f"""{insert} --op Mine --domain my --inputs a --outputs b
          --attrs i=0 f=2.0 l=[1,2] r=[1,2.5] s=hi t=[a,b]"""
    )
    node = next(n for n in checked("out.onnx").graph.node if n.op_type == "Mine")
    found = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    assert found == {"i": 0, "f": 2.0, "l": [1, 2], "r": [1, 2.5], "s": b"hi", "t": [b"a", b"b"]}
    plumb.refuses(f"{insert} --op Relu --inputs c --outputs a", "cycle")
    plumb.refuses(f"{insert} --op Softmax --attrs axis=5 --inputs a --outputs b", "axis 5")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("nodes", "shape", "axis"),
    [
        ("y = MatMul(x, w)", (8, 4), 0),
        ("y = MatMul(w, x)", (4, 8), 1),
        ("y = MatMul(x, w)", (4, 8, 4), 1),
        ("y = Gemm<transB=1>(x, w)", (4, 8), 1),
        ("t = Transpose(w) c = Cast<to=1>(t) y = MatMul(x, c)", (4, 8), 1),
        ("y = Conv(x, w)", (4, 8, 3, 3), 1),
    ],
)
def test_prune_zeroes_the_two_smallest_along_the_summed_axis(plumb, nodes, shape, axis, dtype):
    w = normal(*shape).astype(dtype)
    model(f"(float[] x) => (float[] y) {{ {nodes} }}", w=w)
    assert "Found non-sparse tensor: w" in plumb("inspect sparsity model.onnx")
    plumb("surgeon prune model.onnx -o out.onnx")
    assert "Found sparse tensor: w" in plumb("inspect sparsity out.onnx")
    expected, found = (
        np.moveaxis(a, axis, -1).reshape(-1, 4).astype(np.float32)
        for a in (w, weights_in("out.onnx")["w"])
    )
    np.put_along_axis(expected, np.argsort(abs(expected), axis=1, kind="stable")[:, :2], 0, axis=1)
    np.testing.assert_array_equal(found, expected)


def test_weights_are_stripped_and_rebuilt(plumb):
    proto = model(
        """(float[1,64] x) => (float[64] y) { a = MatMul(x, w) b = MatMul(a, v)
          c = MatMul(b, t) y = Reshape(c, s) }""",
        w=normal(64, 64),
        v=normal(64, 64),
        s=i64(64),
    )
    proto.graph.initializer.append(onnx.helper.make_tensor("t", 1, [64, 64], normal(4096)))
    proto.doc_string = "about"
    onnx.save(proto, "model.onnx")
    Path("list.txt").write_bytes(b"\xef\xbb\xbfv\r\n\r\n")
    plumb("surgeon prune model.onnx -o model.onnx --exclude-list list.txt")
    plumb("surgeon weight-strip model.onnx -o bare.onnx")
    bare = onnx.load("bare.onnx")
    marks = {t.name: t.doc_string for t in bare.graph.initializer}
    assert marks == {
        "w": "TRT_WEIGHTLESS/SPARSE_2_4",
        "v": "TRT_WEIGHTLESS/",
        "s": "",
        "t": "TRT_WEIGHTLESS/SPARSE_2_4",
    }
    assert bare.doc_string == "about-TRT_WEIGHTLESS" and os.path.getsize("bare.onnx") < 1000
    plumb.refuses("run bare.onnx --ref", "weight-reconstruct")
    plumb("surgeon weight-reconstruct bare.onnx -o out.onnx")
    rebuilt = weights_in("out.onnx")
    assert checked("out.onnx").doc_string == "about"
    assert 0.9 < rebuilt["v"].std() < 1.1 and (rebuilt["w"] == 0).mean() == 0.5
    plumb("surgeon weight-strip model.onnx -o bare.onnx --exclude-list list.txt")
    assert onnx.load("bare.onnx").graph.initializer[1].raw_data


def pattern(name, graph, weights=(), **metadata):
    os.makedirs(f"plugins/{name}")
    proto = model(graph, **dict(weights))
    onnx.helper.set_model_props(proto, {k.replace("_", "."): v for k, v in metadata.items()})
    onnx.save(proto, f"plugins/{name}/pattern.onnx")


def test_plugins_are_matched_and_put_in(plumb):
    pattern(
        "leak",
        "(x, k) => (y) { [l] a = LeakyRelu(x) b = Mul(a, k) [t] y = Transpose(b) }",
        op="Leak",
        domain="my",
        where="l.alpha < 0.5 and k > 0",
        attribute_gain="2 * k",
        attribute_steps="int(l.alpha * 8)",
        attribute_order="t.perm",
        attribute_kind="'1'",
    )
    pattern("half", "(x) => (y) { y = Div(x, two) }", {"two": f32(2)}, op="Half")
    stage = (
        "a{0} = LeakyRelu<alpha={1}>(x{0}) b{0} = Mul(w, a{0}) x{2} = Transpose<perm=[1,0]>(b{0})"
    )
    stages = " ".join(stage.format(i, alpha, i + 1) for i, alpha in enumerate([0.25, 0.75, 0.25]))
    model(
        f"(float[2,2] x0) => (float[2,2] y, float[2,2] b2) {{ {stages} y = Div(x3, w) }}", w=f32(3)
    )
    listing = plumb("plugin list model.onnx --plugin-dir plugins")
    assert "leak (Leak): 1 instance" in listing and "half (Half): 0 instances" in listing
    assert "half" not in plumb("plugin match model.onnx --plugin-dir plugins --include leak")
    attributes = {"gain": 6.0, "steps": 2, "order": [1, 0], "kind": "1"}
    instance = {"inputs": ["x0", "w"], "outputs": ["x1"], "attributes": attributes}
    config = Path("config.yaml")
    assert yaml.safe_load(config.read_text()) == {
        "name": "leak",
        "op": "Leak",
        "domain": "my",
        "instances": [instance],
    }
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    plumb("plugin replace model.onnx")
    graph = checked("replaced.onnx").graph
    assert ops_in(graph)[:2] == ["Leak", "LeakyRelu"] and len(graph.node) == 8
    assert [a.type for a in graph.node[0].attribute] == [1, 2, 7, 3]


def matches(plumb):
    """The outputs of each instance."""
    plumb("plugin match model.onnx --plugin-dir plugins")
    found = yaml.safe_load(Path("config.yaml").read_text())
    return [name for instance in found["instances"] for name in instance["outputs"]]


def test_an_infinite_constant_matches_only_itself(plumb):
    pattern("p", "(x) => (y) { y = Min(x, most) }", {"most": f32(np.inf)}, op="P")
    model(
        "(float[1] x) => (y) { a = Min(x, six) b = Min(a, most) y = Min(b, least) }",
        six=f32(6),
        most=f32(np.inf),
        least=f32(-np.inf),
    )
    assert matches(plumb) == ["b"]


def test_a_tensor_in_an_attribute_must_be_equal(plumb):
    fill = "ConstantOfShape<value = float[1] {{{}}}>(n)".format
    pattern("p", f"(n) => (y) {{ y = {fill(1)} }}", op="P")
    model(f"(int64[1] n) => (a, b) {{ a = {fill(0)} b = {fill(1)} }}")
    assert matches(plumb) == ["b"]
    pattern("q", "() => (y) { y = Optional<type = float[1]>() }", op="Q")
    plumb.refuses("plugin list model.onnx --plugin-dir plugins", "'type'", "cannot be matched")


@pytest.mark.parametrize(
    ("where", "outputs"),
    [
        ("1 < k < 3", ["b"]),
        ("3 > k >= 1 != 0", ["a", "b"]),
        ("(1 < k) < 3", ["a", "b", "y"]),
        ("k < 2 or 2 < k + 0 <= 3e+0 and k > 0", ["a", "y"]),
    ],
)
def test_comparisons_chain_as_in_python(plumb, where, outputs):
    pattern("p", "(x, k) => (y) { y = Pow(x, k) }", op="P", where=where)
    model(
        "(float[1] x) => (y) { a = Pow(x, one) b = Pow(a, two) y = Pow(b, three) }",
        one=f32(1),
        two=f32(2),
        three=f32(3),
    )
    assert matches(plumb) == outputs


def test_a_match_that_would_make_a_cycle_is_none(plumb):
    pattern("p", "(x, z) => (a, y) { a = Relu(x) y = Add(a, z) }", op="P")
    model("(float[1] x) => (float[1] y) { a = Relu(x) z = Exp(a) y = Add(a, z) }")
    assert "0 instances" in plumb("plugin list model.onnx --plugin-dir plugins")


def test_bad_plugins_and_configs_are_refused(plumb):
    model(CHAIN)
    os.makedirs("plugins/old")
    Path("plugins/old/pattern.py").touch()
    plumb.refuses("plugin list model.onnx --plugin-dir plugins", "pattern.py", "pattern.onnx")
    for text, words in (
        ("op: [", "YAML"),
        ("op: A", "instances"),
        ("op: A\ninstances: [{inputs: [a], outputs: [q]}]", "'q'"),
    ):
        Path("config.yaml").write_text(text)
        plumb.refuses("plugin replace model.onnx", words)


@pytest.mark.parametrize("runner", ["--onnxrt", "--openvino", "--ref"])
def test_capability_names_what_is_not_supported_and_saves_the_parts(plumb, runner):
    model(CHAIN)
    assert "fully supported" in plumb(f"inspect capability model.onnx {runner}")
    model(CHAIN.replace("b = Neg", "[odd] b = my.Odd"), domains=', "my": 1')
    assert "1 of the 4 nodes" in plumb(
        f"inspect capability model.onnx {runner} --with-partitioning -o parts"
    )
    assert "odd" in Path("parts/results.txt").read_text()
    parts = {p.stem: ops_in(onnx.load(p).graph) for p in Path("parts").glob("*.onnx")}
    assert parts == {
        "supported_subgraph-nodes-0-0": ["Relu"],
        "unsupported_subgraph-nodes-1-1": ["Odd"],
        "supported_subgraph-nodes-2-3": ["Exp", "Add"],
    }


def test_a_part_in_float16_is_held_to_that_precision(plumb):
    model("(float[9] x) => (y) { a = Relu(x) b = Sin(a) y = Abs(b) }")
    plumb("surgeon extract model.onnx --inputs a:auto:float16 --outputs y:auto -o part.onnx")


def test_an_insertion_that_makes_a_cycle_is_refused(plumb):
    model("(float[9] x) => (y) { a = Relu(x) y = Abs(a) }")
    plumb.refuses("surgeon insert model.onnx --op Neg --inputs y --outputs a -o o.onnx", "choose")
