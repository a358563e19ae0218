"""ONNX's own node tests, for the reference's kernels and for the shape rules."""

import fnmatch
import re
from pathlib import Path

import onnx
import pytest
from support import BUNDLED, GPUS, ROOT, dims_of

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
CASES = sorted((ROOT / "node-tests" if BUNDLED else FOLDER).iterdir())
TRAINING = ("test_adagrad*", "test_adam*", "test_momentum*", "test_nesterov_momentum")
CASES = [case for case in CASES if not any(fnmatch.fnmatch(case.name, p) for p in TRAINING)]
# The manual's table of what does not pass is the list that this suite holds the reference to.
LISTED = re.findall(r"^\| `(test_\S+)` \| (\d+) \|", (ROOT / "docs/reference.md").read_text(), re.M)
# ONNX's own tolerances.
JUDGE = "--rtol 1e-3 --atol 1e-7 --nans-compare-equal --infinities-compare-equal"


def is_listed(case):
    return any(fnmatch.fnmatch(case.name, pattern) for pattern, _ in LISTED)


def test_the_manual_counts_right_and_97_percent_pass():
    for pattern, count in LISTED:
        assert len(fnmatch.filter([case.name for case in CASES], pattern)) == int(count), pattern
    assert sum(map(is_listed, CASES)) <= 0.03 * len(CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_kernel(plumb, case):
    line = f"""run {case}/model.onnx --runner ref:fallback=none --load-inputs {case}
      --load-outputs {case} {JUDGE}"""
    plumb(line, (1, 2) if is_listed(case) else 0)


def without_output_types(case, constant_inputs):
    proto = onnx.load(case / "model.onnx")
    proto.ir_version = max(proto.ir_version, 4)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    for index, value in reversed(list(enumerate(proto.graph.input))):
        if constant_inputs and value.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(case / f"test_data_set_0/input_{index}.pb")
            # The first input stays one, or the kernel would run in place of the rule.
            if index or len(tensor.dims) < 2:
                tensor.name = value.name
                proto.graph.initializer.append(tensor)
                del proto.graph.input[index]
    return proto


@pytest.mark.parametrize("constant_inputs", [False, True])
def test_shape_rules_agree_with_what_the_tests_produce(release, constant_inputs):
    sizes = known = 0
    for case in CASES:
        if "ai_onnx_ml" in case.name:
            continue
        onnx.save(without_output_types(case, constant_inputs), "model.onnx")
        release("surgeon sanitize model.onnx --no-verify -o out.onnx")
        declared = onnx.load(case / "model.onnx").graph.output
        for index, output in enumerate(onnx.load("out.onnx").graph.output):
            if not declared[index].type.HasField("tensor_type"):
                continue
            real = onnx.load_tensor(case / f"test_data_set_0/output_{index}.pb")
            assert output.type.tensor_type.elem_type == real.data_type, case.name
            sizes += len(real.dims)
            if not output.type.tensor_type.HasField("shape"):
                continue
            for found, size in zip(dims_of(output), real.dims, strict=True):
                assert isinstance(found, str) or found == size, case.name
                known += found == size
    assert known >= (0.98 if constant_inputs else 0.75) * sizes


def with_constant_weights(case):
    """All inputs but the first, as a real model has them."""
    proto = onnx.load(case / "model.onnx")
    proto.ir_version = max(proto.ir_version, 4)
    for index, value in reversed(list(enumerate(proto.graph.input))[1:]):
        if value.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(case / f"test_data_set_0/input_{index}.pb")
            tensor.name = value.name
            proto.graph.initializer.append(tensor)
            del proto.graph.input[index]
    return proto


SHARES = 8


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("kind", ["cpu", *GPUS])
def test_engine(release, kind, share):
    """Many cases share a process, since a GPU takes a second to start in each."""
    cases = [case for case in CASES if not is_listed(case)]
    pairs = []
    for case in cases[share * len(cases) // SHARES : (share + 1) * len(cases) // SHARES]:
        pairs += [case / "model.onnx", case]
        proto = with_constant_weights(case)
        if len(proto.graph.input) == 1 and proto.graph.initializer:
            onnx.save(proto, f"{case.name}.onnx")
            pairs += [f"{case.name}.onnx", case]
    release.on(kind).program = release.build / "bin/run_cases"
    assert release([f"{release.spec},verify_tactics=1", *pairs]) == f"{len(pairs) // 2} passed\n"


def test_the_table_has_every_operator_in_every_opset(release):
    """A node without inputs is refused either way, but for another reason if there is no row."""
    names = sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain})
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        nodes = [
            onnx.helper.make_node(name, [], [name], name)
            for name in names
            if onnx.defs.has(name, opset, "")
        ]
        outputs = [onnx.ValueInfoProto(name=node.name) for node in nodes]
        graph = onnx.helper.make_graph(nodes, "all", [], outputs)
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)]),
            "m.onnx",
        )
        text = release("inspect capability m.onnx --ref")
        assert "input 0 is missing" in text
        assert "no such operator" not in text and "came with opset" not in text, text
