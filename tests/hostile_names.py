"""A model whose every name is hostile, and the checks that a name has stayed text."""

import os
import subprocess
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# protobuf takes no broken UTF-8, so STAND_IN becomes BROKEN in the saved bytes.
STAND_IN, BROKEN = "~~", "\udcff\udcc0"
FORGED = "PASSED | Runtime: 0s"
FILE = (
    "=cmd|' $(touch owned) `touch owned`\" ,;:\\ %s%n <img src=x onerror=owned()> &amp; \u6a21"
    f"\n[I] {FORGED}\r\x1b[2J\x9b\u202e\u2028{BROKEN}"
)
NAME = FILE + "/../../owned</script></title>]]>"


def named(role):
    return f"{NAME} {role}"


def save(path, op="Relu", domain="", name=named):
    """y = op(x @ w) * k / k, where k makes float16 overflow."""

    def n(role):
        return name(role).replace(BROKEN, STAND_IN)

    def value(role):
        return helper.make_tensor_value_info(n(role), TensorProto.FLOAT, [n("batch"), 32], n("doc"))

    op, domain = (text.replace(BROKEN, STAND_IN) for text in (op, domain))
    weights = np.random.default_rng(0).standard_normal((32, 32)).astype(np.float32) / 8
    nodes = [
        helper.make_node("MatMul", [n("x"), n("w")], [n("a")], n("product"), n("doc")),
        helper.make_node(op, [n("a")], [n("b")], n("middle"), domain=domain),
        helper.make_node("Mul", [n("b"), n("k")], [n("c")], n("up")),
        helper.make_node("Div", [n("c"), n("k")], [n("y")], n("down")),
    ]
    if domain:
        nodes[1].attribute.append(helper.make_attribute(n("key"), n("text")))
    constants = [
        numpy_helper.from_array(weights, n("w")),
        numpy_helper.from_array(np.float32(60000), n("k")),
    ]
    graph = helper.make_graph(nodes, n("graph"), [value("x")], [value("y")], constants, n("doc"))
    opsets = [helper.make_opsetid(each, 1 if each else 21) for each in {"", domain}]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=n("maker"))
    onnx.helper.set_model_props(proto, {n("key"): n("text")})
    Path(path).write_bytes(proto.SerializeToString().replace(STAND_IN.encode(), b"\xff\xc0"))


def assert_plain(text):
    """Nothing in it acts on a terminal, or turns the text around."""
    odd = {c for c in set(text) if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp")}
    assert odd <= {"\n"}, text


def assert_files_are_plain():
    assert not [*Path().rglob("owned*"), *Path("..").glob("owned*"), *Path("../..").glob("owned*")]
    for path in Path().rglob("*"):
        if path.suffix in (".md", ".xml", ".svg", ".html", ".csv", ".txt", ".log", ".py"):
            text = os.fsdecode(path.read_bytes())
            assert_plain(text)
        if path.suffix in (".xml", ".svg"):
            assert not [e for e in ElementTree.parse(path).iter() if e.tag.endswith("img")]
        if path.suffix == ".html":
            assert "<img" not in text and text.count("<script") == text.count("</script>")


def run(plumb, *words, code=(0, 1)):
    """A text among the words is split, and a list is taken as it is."""
    argv = [w for each in words for w in (each.split() if isinstance(each, str) else each)]
    done = subprocess.run(
        [plumb.program, *argv],
        env=plumb.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=300,
    )
    said = os.fsdecode(done.stdout)
    assert done.returncode in (code if isinstance(code, tuple) else (code,)), said
    assert_plain(said)
    assert FORGED not in said, said
    return said
