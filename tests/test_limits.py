"""The limits of docs/limits.md. What is at one works, and what is past it is refused by name.

The system enforces that a refusal is quick and small: it kills a process that passes its caps.
"""

import os
import resource
import shlex
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_function, make_node, make_opsetid
from serving import RELU, add, ensemble
from support import i64, model, normal, ops_in, relu

SIGNATURE = "(float[N, 3] x) => (float[N, 3] y)"
INSPECT = "inspect model model.onnx --shape-inference"
FOLD = "surgeon sanitize model.onnx --fold-constants --no-verify -o out.onnx"
RUN = "run model.onnx --ref"
LINT = "check lint model.onnx --ref"
BUILD = "convert model.onnx --cpu --ref -o out.plumb"
SERVE = "serve model.onnx --ref --http-port 0 --grpc-port 0 --metrics-port 0"
READERS = (
    INSPECT,
    FOLD,
    RUN,
    LINT,
    BUILD,
    SERVE,
    "check batch model.onnx",
    "convert model.onnx --fp16 -o out.onnx",
    "debug blame model.onnx --ref --cpu",
)


@pytest.fixture
def capped(release):
    """Runs a command with 2 GB and 2 seconds of CPU, and returns what it printed."""
    if "sanitize" in release.build.name:
        pytest.skip("the sanitizers need more than the caps")

    def set_caps():
        # Each further thread would count against both.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))

    def run(line, *words, code=2):
        done = subprocess.run(
            [release.program, *shlex.split(line)],
            env=release.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            preexec_fn=set_caps,
        )
        assert done.returncode in (code if isinstance(code, tuple) else (code,)), (line, done)
        assert all(word in done.stdout for word in words), (line, done.stdout)
        return done.stdout

    return run


def summed(nodes, **weights):
    """A model that adds the sum of `c` to its input."""
    return model(
        f"{SIGNATURE} {{ {nodes}  r = ReduceSum<keepdims = 0>(c)  y = Add(x, r) }}", **weights
    )


def save(proto):
    Path("model.onnx").write_bytes(proto.SerializeToString())


def calls(depth, times=1, innermost=None):
    """Each function calls the next that many times."""
    proto = model(f"{SIGNATURE} {{ y = own.F1(x) }}", domains=', "own": 1')
    for level in range(1, depth + 1):
        names = ["a", *(f"t{i}" for i in range(1, times)), "b"]
        nodes = [
            make_node(f"F{level + 1}", [names[i]], [names[i + 1]], domain="own")
            for i in range(times)
        ]
        nodes = nodes if level < depth else [innermost or make_node("Neg", ["a"], ["b"])]
        proto.functions.append(
            make_function("own", f"F{level}", ["a"], ["b"], nodes, proto.opset_import)
        )
    save(proto)


def named(length):
    proto = relu()
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "y" * length
    save(proto)


def attributed(count):
    calls(1)
    proto = onnx.load("model.onnx")
    proto.functions[0].attribute.extend(f"a{i}" for i in range(count))
    proto.graph.node[0].attribute.extend(
        onnx.helper.make_attribute(f"a{i}", 1) for i in range(count)
    )
    save(proto)


def importing(count):
    proto = relu()
    proto.opset_import.extend(make_opsetid(f"d{i}", 1) for i in range(count - 1))
    save(proto)


def nested(depth):
    """Each If costs three of protobuf's levels, and the innermost type five."""
    proto = model(f"{SIGNATURE} {{ y = Neg(x) }}", t=np.array(True))
    graph = proto.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "t"
        for branch in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=branch, type=onnx.AttributeProto.GRAPH).g
            graph.name = branch
            graph.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
            graph.output.add(name=f"y{level}", type=proto.graph.output[0].type)
    save(proto)


def ranked(rank):
    dims = ", ".join(["N", *["1"] * (rank - 1)])
    model(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Neg(x) }}")


AT_LOADING = {
    "bodies": (nested, 31, "more than 100 deep"),
    "calls": (calls, 64, "limit of 64 levels"),
    "name": (named, 32768, "limit of 32768"),
    "attributes": (attributed, 1024, "limit of 1024"),
    "opsets": (importing, 1024, "limit of 1024"),
}


@pytest.mark.parametrize("case", AT_LOADING)
def test_a_model_works_at_a_limit(plumb, case):
    make, limit, _ = AT_LOADING[case]
    make(limit)
    plumb(f"{RUN} --save-outputs out.npz")
    plumb(FOLD)


@pytest.mark.parametrize("case", AT_LOADING)
def test_every_command_refuses_a_model_past_a_limit(capped, case):
    make, limit, words = AT_LOADING[case]
    make(limit + 1)
    for line in READERS:
        capped(line, words, code=(1, 2) if line == LINT else 2)


def test_metadata_may_be_longer_than_a_name(release):
    proto = relu()
    proto.metadata_props.add(key="vocabulary", value="word " * 100_000)
    save(proto)
    release(RUN)


def test_rank(capped):
    ranked(16)
    capped(BUILD, "Verified", code=0)
    ranked(17)
    for line in (RUN, BUILD):
        capped(line, "limit of 16")
    ranked(64)
    capped("run model.onnx --onnxrt", code=0)
    ranked(65)
    capped("run model.onnx --onnxrt", "limit of 64")


@pytest.mark.parametrize(
    ("depth", "innermost"),
    [
        (40, None),
        (16, make_node("Max", ["a"] * 5000, ["b"])),
        (17, make_node("Neg", ["a"], ["b"], "n" * 30000)),
        (17, make_node("Constant", [], ["b"], value_floats=[1.0] * 30000)),
    ],
    ids=["many", "wide", "named", "constant"],
)
def test_functions_that_double_are_refused_before_they_expand(capped, depth, innermost):
    calls(depth, 2, innermost)
    capped(INSPECT, "limit of 1000000 nodes")


def test_overloads_are_told_apart_among_many(capped):
    proto = model(f"{SIGNATURE} {{ y = Identity(x) }}", domains=', "own": 1')
    count = 20_000
    for i in range(count):
        function = proto.functions.add(domain="own", name="F", overload=str(i))
        function.input.append("a"), function.output.append("b")
        function.node.add(op_type="Neg" if i else "Abs", input=["a"], output=["b"])
        proto.graph.node.add(
            op_type="F", domain="own", overload=str(i), input=[f"x{i}"], output=[f"x{i + 1}"]
        )
    proto.graph.node[1].input[0], proto.graph.node[0].input[0] = "x", f"x{count}"
    save(proto)
    np.savez("x.npz", x=normal(2, 3))
    capped(f"{RUN} --load-inputs x.npz --save-outputs y.npz", code=0)
    assert (np.load("y.npz")["y"] == -abs(normal(2, 3))).all()


def test_names_that_are_made_to_collide(capped):
    """Under plain FNV-1a these all fall into one corner of a table."""
    letters = np.indices((26,) * 4, np.uint8).reshape(4, -1).T + ord("a")
    names = []
    for first in range(ord("a"), ord("m")):
        hashes = np.full(len(letters), 0xCBF29CE484222325, np.uint64)
        for letter in (np.uint8(first), *letters.T):
            hashes = (hashes ^ letter) * np.uint64(0x100000001B3)
        crowded = (hashes ^ hashes >> np.uint64(32)) % np.uint64(2**17) < 1600
        names += [chr(first) + bytes(row).decode() for row in letters[crowded]]
    proto = relu()
    proto.graph.node.add(op_type="Many", domain="own", output=names)
    save(proto)
    assert len(names) > 60_000
    capped("inspect model model.onnx", code=0)


def sparse(size):
    proto = summed("")
    values, places = (onnx.numpy_helper.from_array(a, "c") for a in (normal(1), i64(0)))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [size]))
    save(proto)


HUGE = {
    "fill": lambda n: summed("c = ConstantOfShape(n)", n=i64(n)),
    "expand": lambda n: summed("s = ReduceSum<keepdims = 0>(x)  c = Expand(s, n)", n=i64(n)),
    "tile": lambda n: summed("c = Tile(one, n)", n=i64(n), one=normal(1)),
    "range": lambda n: summed("c = Range(one, n, one)", n=np.float32(n), one=np.float32(1)),
    "input": lambda n: model(f"(float[{n}] x) => (float[{n}] y) {{ y = Relu(x) }}"),
    "sparse": sparse,
}


@pytest.mark.parametrize("size", [2**30, 2**40])
@pytest.mark.parametrize("case", HUGE)
def test_a_tensor_past_the_memory_is_refused_and_left_unfolded(capped, case, size):
    HUGE[case](size)
    capped(RUN, "GB free")
    capped(LINT, "GB free", code=(1, 2))
    capped(INSPECT, code=0)
    capped(FOLD, code=0)
    assert Path("out.onnx").stat().st_size < 1000


def test_elements(capped):
    HUGE["fill"](2**48 + 1)
    capped(RUN, "2^48 elements")


def loop(body, trips="n"):
    return f"""c = Loop({trips}, "", one) <body = step (int64 i, bool go, float[K] v)
        => (bool on, float[K] w) {{ {body} }}>"""


@pytest.mark.parametrize("trips", ["n", '""'])
def test_a_loop_that_cannot_end_is_refused(capped, trips):
    summed(loop("on = Identity(go)  w = Neg(v)", trips), n=np.array(2**31), one=normal(1))
    for line in (RUN, BUILD):
        capped(line, "limit of 2147483647 iterations")
    capped(LINT, "limit of 2147483647 iterations", code=1)


def test_a_loop_that_ends_by_its_condition_may_have_any_trip_count(release):
    summed(loop("on = Less(i, k)  w = Neg(v)"), n=np.array(2**63 - 1), one=normal(1), k=np.array(9))
    release(RUN)
    release(FOLD)
    assert ops_in(onnx.load("out.onnx").graph) == ["Add"]


def repeated(node, count):
    return " ".join(node.format(i, i + 1) for i in range(count))


COSTLY = {
    "long loop": (loop("on = Identity(go)  w = Neg(v)"), {"n": 10**9, "one": normal(20000)}),
    "growing loop": (
        loop("on = Identity(go)  w = Concat<axis = 0>(v, v)"),
        {"n": 60, "one": normal(1)},
    ),
    "products": (
        f"a0 = ConstantOfShape(n) {repeated('a{1} = MatMul(a{0}, a{0})', 200)} c = Neg(a200)",
        {"n": i64(2000, 2000)},
    ),
    "many fills": (
        f"{repeated('a{0} = ConstantOfShape(n)', 300)} c = Sum({repeated('a{0},', 299)} a299)",
        {"n": i64(2000, 2000)},
    ),
    "transform": ("c = DFT(one, n)", {"n": 1000003, "one": normal(1, 4, 1)}),
    "samples": (
        "c = RoiAlign<output_height = 4, output_width = 4, sampling_ratio = 1024>(one, boxes, n)",
        {"n": i64(*[0] * 16), "one": normal(1, 1, 4, 4), "boxes": abs(normal(16, 4))},
    ),
    "empty parts": (
        "e = ConstantOfShape(n)  s = SplitToSequence(e)  c = ConcatFromSequence<axis = 0>(s)",
        {"n": i64(50_000_000, 0)},
    ),
}


@pytest.mark.parametrize("case", COSTLY)
def test_folding_leaves_what_costs_too_much(capped, case):
    nodes, weights = COSTLY[case]
    summed(nodes, **{name: np.asarray(value) for name, value in weights.items()})
    capped(INSPECT, code=0)
    capped(FOLD, "is not folded", "limit", code=0)
    assert "ReduceSum" in ops_in(onnx.load("out.onnx").graph)


def test_a_threshold_lifts_the_limit_on_folding(release):
    summed("c = DFT(one, n)", n=np.array(2**15), one=normal(1, 4, 1))
    assert "limit on what folding computes" in release(FOLD)
    release(f"{FOLD} --fold-size-threshold 1M")
    assert ops_in(onnx.load("out.onnx").graph) == ["Add"]


def test_strings_that_double(capped):
    nodes = repeated("s{1} = StringConcat(s{0}, s{0})", 60)
    model(
        f"(string[1] x) => (string[1] y) {{ {nodes}  y = StringConcat(x, s60) }}",
        s0=np.array(["ab"], object),
    )
    capped(INSPECT, code=0)
    capped(FOLD, code=0)
    capped(f"{RUN}:fallback=none".replace("--ref", "--runner ref"), "limit of 67108864")


def test_sequence_length(capped):
    summed(COSTLY["empty parts"][0], n=i64(2**20 + 1, 0))
    capped("run model.onnx --runner ref:fallback=none", "limit of 1048576")


def test_sizes_that_square_become_unknown(capped):
    nodes = repeated("p{0} = Mul(s{0}, s{0})  s{1} = Add(p{0}, s0)", 200)
    model(f"(float[A, B] x) => (y) {{ s0 = Shape(x)  {nodes}  y = Expand(x, s200) }}")
    capped(FOLD, code=0)
    assert onnx.load("out.onnx").graph.output[0].type.tensor_type.elem_type == 1


APPENDS = """(float[1] x) => (float[M] y, float[K] z, float[L] old) {
    none = SequenceEmpty()
    all = Loop(n, "", none) <body = step (int64 i, bool go, seq(float[1]) a)
        => (bool on, seq(float[1]) b) {
        on = Identity(go)  k = Cast<to = 1>(i)  next = Add(x, k)  b = SequenceInsert(a, next) }>
    minus = Neg(x)  one = SequenceInsert(all, x)  other = SequenceInsert(all, minus)
    y = ConcatFromSequence<axis = 0>(one)  z = ConcatFromSequence<axis = 0>(other)
    old = ConcatFromSequence<axis = 0>(all) }"""


def check_appends(run, count):
    model(APPENDS, n=np.array(count))
    np.savez("x.npz", x=np.ones(1, np.float32))
    run(f"{RUN} --load-inputs x.npz --save-outputs y.npz", code=0)
    counted = list(range(1, count + 1))
    found = {name: list(array) for name, array in np.load("y.npz").items()}
    assert found == {"y": [*counted, 1], "z": [*counted, -1], "old": counted}


def test_sequences_that_grow_from_one_stay_apart(plumb):
    check_appends(plumb, 12)


def test_appending_copies_no_sequence(capped):
    check_appends(capped, 40_000)


def test_a_long_chain_needs_no_deep_stack(release):
    proto = model("(float[N, 3] x0) => (float[N, 3] x20000) { x20000 = Neg(x19999) }")
    for i in reversed(range(19_999)):
        proto.graph.node.add(op_type="Neg", input=[f"x{i}"], output=[f"x{i + 1}"])
    save(proto)

    def small_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10,) * 2)

    for line in (f"{RUN} --ref", FOLD):
        subprocess.run([release.program, *line.split()], preexec_fn=small_stack, check=True)


def test_many_inputs_build_an_engine(capped):
    count = 4000
    ports = ", ".join(f"float[N, 3] {{0}}{i}" for i in range(count))
    nodes = repeated("y{0} = Neg(x{0})", count)
    model(f"({ports.format('x')}) => ({ports.format('y')}) {{ {nodes} }}")
    capped(f"{BUILD} --threads 1", "Verified", code=0)


def test_an_engine_whose_data_decides_many_shapes(capped):
    nodes = repeated("e{0} = Less(k, x{0})  c{0} = Compress(x{0}, e{0})  x{1} = Sqrt(c{0})", 1500)
    model(f"(float[9] x0) => (float[K] x1500) {{ {nodes} }}", k=np.float32(0.5))
    capped("run model.onnx --ref --runner cpu:threads=1", code=0)


def test_many_strange_names_are_paired_by_position(capped):
    for letter in "ab":
        np.savez(letter, **{f"{letter}{i}_": np.float32(i) for i in range(8000)})
    capped("run --load-outputs a.npz b.npz", "7996 more outputs", code=0)


def archive(size, copies=1):
    """A deflated array whose entry claims that size, and is listed that often."""
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as file:
        with file.open("x.npy", "w") as member:
            np.save(member, np.zeros(3_000_000, np.uint8))
        file.filelist[0].file_size = size or file.filelist[0].file_size
        file.filelist *= copies


def test_archives_that_inflate(capped):
    archive(None)
    capped("inspect data a.npz", code=0)
    archive(3 * 10**9)
    capped("inspect data a.npz", "inflates to 3.0 GB", "GB free")
    archive(None, copies=2000)
    capped("inspect data a.npz", "overlap")


def test_an_array_may_not_claim_more_than_its_file_has(capped):
    header = b"{'descr': '>f4', 'fortran_order': True, 'shape': (1048576, 1048576)}"
    Path("a.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header)
    capped("inspect data a.npy", "cut short")


def aliases(first, levels):
    lines = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


YAML = {
    "deep": ("a: " + "[" * 100_000 + "]" * 100_000, "deep"),
    "aliases": (aliases("x", 12), "limit"),
    "long aliases": (aliases("x" * 100_000, 12), "limit"),
    "own alias": ("a: &a [*a]", "no anchor"),
    "many keys": ("".join(f"k{i}: &k{i} 1\n" for i in range(40_000)) + "k0: 2", "duplicate key"),
}


@pytest.mark.parametrize("case", YAML)
def test_yaml(capped, case):
    relu()
    text, words = YAML[case]
    Path("a.yaml").write_text(text)
    for line in ("tune -f a.yaml", "serve a.yaml", "plugin replace model.onnx --config a.yaml"):
        capped(line, words)


def test_json_and_pbtxt(capped):
    Path("a.json").write_text("[" * 1_000_000)
    capped("inspect data a.json", "more than 64 deep")
    add("m", RELU, "a {" * 100_000)
    capped(SERVE.replace("model.onnx", "models"), "more than 64 deep")


def test_ensembles_that_double(capped):
    add("m0", RELU, "max_batch_size: 4")
    for level in range(1, 15):
        inner = f"m{level - 1}"
        steps = (inner, {"x": "x"}, {"y": "t"}), (inner, {"x": "t"}, {"y": "y"})
        add(f"m{level}", config=ensemble("x", "y", *steps))
    capped(SERVE.replace("model.onnx", "models"), "limit of 4096 steps")
