"""The cases of test_pytorch.py, for PyTorch's environment, which has no pytest.

Usage: torch_cases.py [CASE...]. Each case's traceback, or null, goes into failures.json.
"""

import contextlib
import copy
import functools
import io
import json
import logging
import pickle
import re
import sys
import traceback
import warnings
from pathlib import Path
from unittest import TestCase, mock
from xml.etree import ElementTree

import onnx
import plumb
import torch
from plumb.testing import assert_close
from torch import nn

raises = TestCase().assertRaisesRegex
BOTH = (False, True)


def export(module, *args, dynamo=False, **options):
    if dynamo:
        return torch.onnx.export(module, args, dynamo=True, verbose=False, **options).model_proto
    file = io.BytesIO()
    torch.onnx.export(module, args, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def changed(module, *names):
    """A copy in which those parameters or buffers are off."""
    module = copy.deepcopy(module)
    for name in names:
        tensor = module.state_dict()[name]
        tensor += torch.rand_like(tensor) / 4
    return module


def expect(result, cause, layer=None):
    assert (result.passed, result.cause, result.layer) == (cause is None, cause, layer), str(result)
    return result


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.act = nn.Conv2d(4, 4, 1), nn.LeakyReLU(0.1, inplace=True)
        self.gain = 0.5
        self.bn1.running_var += torch.rand(4)

    def forward(self, x):
        y = self.conv2(self.act(self.bn1(self.conv1(x))))
        y += self.gain * x
        return self.act(y)


class Net(nn.Module):
    """Works in place, has layers that are folded or dropped, and calls some twice."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.drop, self.mix, self.head = nn.Dropout(), nn.Linear(4, 4), nn.Linear(4, 3)
        self.offset = 1.5

    def forward(self, x):
        x = self.drop(self.blocks(x).mean((2, 3)))
        return self.head(self.mix(self.mix(x).tanh()) + self.offset)


class Calling(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.forward = function.__get__(self)
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.eval()


torch.manual_seed(0)
torch.set_num_threads(1)
NET, IMAGE, ROWS = Net().eval(), torch.randn(2, 4, 5, 5), torch.randn(2, 4)


@functools.cache
def net_model(dynamo=False):
    return export(NET, torch.randn_like(IMAGE), dynamo=dynamo)


def case_the_manual():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(Path("manual.py").read_text(), {"__name__": "manual"})
    page = (Path(__file__).parent.parent / "docs/pytorch.md").read_text()
    assert re.search(r"```\n(\[E\].*?)```", page, re.S)[1] in printed.getvalue(), printed.getvalue()


def case_a_sound_export_passes():
    for dynamo in BOTH:
        assert not expect(plumb.check_export(NET, net_model(dynamo), IMAGE), None).warnings
    expect(plumb.check_export(NET, net_model(), iterations=2), None)
    expect(plumb.check_export(NET, net_model(), IMAGE.numpy(), runner="ref"), None)
    assert_close(net_model(), NET, IMAGE)


def case_a_changed_weight_names_its_layer():
    for dynamo in BOTH:
        for weight, layer, call in [
            ("blocks.0.conv2.weight", "blocks.0.conv2", None),
            ("blocks.1.conv2.bias", "blocks.1.conv2", None),
            ("blocks.0.conv1.weight", "blocks.0.conv1 + blocks.0.bn1", None),
            ("blocks.1.bn1.running_mean", "blocks.1.conv1 + blocks.1.bn1", None),
            ("mix.bias", "mix", 1),
            ("head.weight", "head", None),
        ]:
            result = plumb.check_export(changed(NET, weight), net_model(dynamo), IMAGE)
            assert expect(result, "export", layer).difference.call == call, str(result)
            assert result.difference.alone == (layer != "mix"), str(result)


def case_changed_code_names_its_owner_and_no_neighbour():
    for dynamo in BOTH:
        for owner, attribute, layer in [
            ("blocks.1", "gain", "blocks.1"),
            ("blocks.0.act", "negative_slope", "blocks.0.act"),
            ("", "offset", "Net"),
        ]:
            other = copy.deepcopy(NET)
            setattr(other.get_submodule(owner), attribute, 0.75)
            expect(plumb.check_export(other, net_model(dynamo), IMAGE), "export", layer)


def case_of_two_faults_the_first_is_named():
    other = changed(NET, "head.bias", "blocks.0.conv2.bias")
    result = expect(plumb.check_export(other, net_model(), IMAGE), "export", "blocks.0.conv2")
    assert not result.difference.alone


def case_a_branch_that_tracing_dropped_is_found():
    def forward(self, x):
        return self.last(self.up(x) if x.sum() > 0 else self.down(x))

    module = Calling(forward, up=nn.Linear(4, 4), down=nn.Linear(4, 4), last=nn.Linear(4, 4))
    model = export(module, ROWS.abs())
    expect(plumb.check_export(module, model, ROWS.abs()), None)
    result = plumb.check_export(module, model, -ROWS.abs())
    assert result.cause == "export" and "last" not in result.difference.layers, str(result)
    assert "'up', which PyTorch did not call" in str(result), str(result)


def case_no_layer_is_named_without_the_exporters_notes():
    model = copy.deepcopy(net_model())
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    result = expect(plumb.check_export(changed(NET, "mix.bias"), model, IMAGE), "export")
    assert "cannot be matched" in str(result) and result.difference is None


def case_a_scripted_module_is_checked_but_has_no_layers():
    traced = torch.jit.trace(changed(NET, "blocks.1.conv2.bias"), IMAGE)
    expect(plumb.check_export(traced, net_model(), IMAGE), "export")
    expect(plumb.check_export(torch.jit.script(NET), net_model(), IMAGE), None)
    expect(plumb.check_export(torch.export.export(NET, (IMAGE,)).module(), net_model()), None)


def case_a_layer_that_is_used_but_never_called_is_not_cleared():
    def forward(self, x):
        return self.last(self.inner.forward(self.first(x)))

    module = Calling(forward, first=nn.Linear(4, 4), inner=nn.Linear(4, 4), last=nn.Linear(4, 4))
    model = export(module, ROWS)
    module.inner = changed(module.inner, "bias")
    expect(plumb.check_export(module, model, ROWS), "export", "Calling + inner")
    module.inner = torch.jit.script(module.inner)
    assert "scripted" in str(expect(plumb.check_export(module, model, ROWS), "export"))


def case_rounding_blames_no_layer():
    for dynamo in BOTH:
        result = plumb.check_export(NET, net_model(dynamo), iterations=20, atol=0, rtol=0)
        expect(result, "rounding")


def case_low_precision_tells_rounding_from_a_fault():
    for dtype in (torch.bfloat16, torch.float16):
        module = nn.Sequential(nn.Linear(4, 64), nn.GELU(), nn.Linear(64, 64), nn.Linear(64, 8))
        module, x = module.to(dtype).eval(), ROWS.to(dtype)
        model = export(module, x, opset_version=17)
        check = functools.partial(plumb.check_export, model=model, runner="ref")
        expect(check(module, args=x, atol=0.02), None)
        expect(check(module, atol=0.02), None)
        expect(check(module, args=x), "rounding")
        expect(check(changed(module, "2.weight"), args=x, atol=0.02), "export", "2")
        if dtype == torch.bfloat16:
            with raises(plumb.RunError, "runner='ref'"):
                plumb.check_export(module, model, x)


def case_a_runtimes_fault_is_not_the_exports():
    runner = "planted:plant=/mix/Gemm|element|0.1|always"
    result = expect(plumb.check_export(NET, net_model(), IMAGE, runner=runner), "runtime")
    assert result.culprits == ("/mix/Gemm",)
    result = plumb.check_export(changed(NET, "head.bias"), net_model(), IMAGE, runner=runner)
    expect(result, "export", "head")


def case_random_modules_are_unexplained():
    module = Calling(lambda self, x: self.fc(x) + torch.rand(2, 4), fc=nn.Linear(4, 4))
    expect(plumb.check_export(module, export(module, ROWS), ROWS), "unexplained")


def case_a_fast_path_that_an_export_lacks_is_not_taken_for_rounding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    module = Calling(lambda self, x, mask: self.encoder(x, None, mask), encoder=encoder)
    args = (ROWS[None], torch.tensor([[False, True]]))
    result = expect(plumb.check_export(module, export(module, *args), args), "unexplained")
    assert "set_fastpath_enabled" in str(result)
    with mock.patch("torch.backends.mha.get_fastpath_enabled", return_value=False):
        expect(plumb.check_export(module, export(module, *args), args), None)


def case_an_export_made_in_training_mode_fails():
    def forward(self, x):
        return self.norm(self.fc(x))

    module = Calling(forward, fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4)).train()
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    model = export(module, ROWS, **training)
    expect(plumb.check_export(module, model, ROWS), "export", "norm")


def case_the_module_and_its_arguments_stay_as_they_were():
    module = changed(NET, "mix.bias").train()
    module.blocks[0].eval()
    before = pickle.dumps(module.state_dict()), [layer.training for layer in module.modules()]
    result = expect(plumb.check_export(module, net_model(), IMAGE), "export", "mix")
    assert "training mode" in result.warnings[0]
    assert before == (pickle.dumps(module.state_dict()), [m.training for m in module.modules()])
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())

    def forward(self, x):
        self.steps += 1
        self.last = x
        return self.fc(x.mul_(self.steps + 1))

    module, x = Calling(forward, fc=nn.Linear(4, 4)), ROWS.clone()
    module.register_buffer("steps", steps := torch.zeros(()))
    model = export(Calling(lambda self, x: self.fc(x * 2), fc=module.fc), x)
    expect(plumb.check_export(module, model, iterations=3), None)
    module.fc = changed(module.fc, "bias")
    expect(plumb.check_export(module, model, x), "export", "fc")
    assert module.steps is steps and steps == 0 and not hasattr(module, "last")
    assert torch.equal(x, ROWS)


def case_nested_and_keyword_arguments_and_outputs():
    class Nested(nn.Module):
        def forward(self, pair, unused=None, *, shift, flip=False):
            a, b = pair[::-1] if flip else pair
            return {"sum": a + shift, "parts": (a - b, None, [b * 2])}

    module, kwargs = Nested().eval(), {"flip": True, "shift": ROWS + 5}
    args = ([ROWS, ROWS * 3],)
    expect(plumb.check_export(module, args=args, kwargs=kwargs), None)

    def forward(self, a, mask=None, b=None):
        return {"less": a - b, "more": a + b}

    module, kwargs = Calling(forward), {"b": ROWS * 3}
    model = export(module, ROWS, kwargs=kwargs)
    expect(plumb.check_export(module, model, ROWS, kwargs), None)
    expect(plumb.check_export(module, model, (ROWS, kwargs)), None)
    swapped = export(module, ROWS, kwargs=kwargs, output_names=["more", "less"])
    assert not plumb.check_export(module, swapped, ROWS, kwargs)
    swapped = export(module, ROWS, kwargs=kwargs, input_names=["b", "a"])
    assert not plumb.check_export(module, swapped, ROWS, kwargs)


def case_outputs_on_one_side_are_never_passed_over_in_silence():
    module = Calling(lambda self, x: {"twice": 2 * x, "square": x * x})
    square = Calling(lambda self, x: x * x)
    named, unnamed = export(square, ROWS, output_names=["square"]), export(square, ROWS)
    assert "twice" in expect(plumb.check_export(module, named, ROWS), None).warnings[0]
    with raises(AssertionError, "lacks Calling's outputs twice"):
        assert_close(named, module, ROWS)
    with raises(plumb.InvalidError, "module_outputs"):
        plumb.check_export(module, unnamed, ROWS)
    expect(plumb.check_export(module, unnamed, ROWS, module_outputs=["square"]), None)
    assert not plumb.check_export(module, unnamed, ROWS, module_outputs=[0])
    with raises(plumb.InvalidError, "returns 1 tensors"):
        plumb.check_export(square, export(module, ROWS), ROWS)


def case_a_token_that_is_off_by_one_fails():
    model, x = export(Calling(lambda self, x: x + 1), torch.tensor([1])), torch.tensor([128000])
    expect(plumb.check_export(Calling(lambda self, x: x + 2), model, x), "export", "Calling")


def case_a_transformer():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    bert = BertModel(BertConfig(50, num_hidden_layers=2, initializer_range=0.3, **sizes)).eval()
    mask = torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    kwargs = {"attention_mask": mask, "input_ids": torch.randint(50, (2, 6))}
    model = export(bert, kwargs=kwargs)
    expect(plumb.check_export(bert, model, kwargs=kwargs), None)
    for layer in (
        "embeddings.word_embeddings",
        "encoder.layer.1.attention.self.key",
        "encoder.layer.0.output.LayerNorm",
    ):
        result = plumb.check_export(changed(bert, f"{layer}.weight"), model, kwargs=kwargs)
        expect(result, "export", layer)


def case_a_module_is_a_runner():
    assert plumb.run(net_model(), [NET, "ref"], iterations=2)
    assert not plumb.run(net_model(), [NET, changed(NET, "head.bias")])
    assert plumb.run(None, [nn.Sequential(nn.ReLU()).eval(), lambda x: x.clip(0)], inputs=ROWS)
    with plumb.Runner(NET) as runner, torch.no_grad():
        assert_close(runner(IMAGE)["arr_0"], NET(IMAGE))


def case_every_rendering_has_the_diagnosis():
    name = "<b>&\n```"
    module = Calling(lambda self, x: self.get_submodule(name)(x), **{name: nn.Linear(4, 4)})
    model = export(module, ROWS)
    module.get_submodule(name).bias.data += 1
    result = expect(plumb.check_export(module, model, ROWS), "export", name)
    for copied in (result, pickle.loads(pickle.dumps(result))):
        for extension in ("html", "md", "xml", "json"):
            copied.save(f"report.{extension}")
            assert "First layer that differs" in Path(f"report.{extension}").read_text()
    assert name[:4] not in result.render("html") and name[4:] not in str(result)
    assert "First layer" in ElementTree.parse("report.xml").find(".//failure").text
    assert result.report["export"]["layer"] == name and result.report["passed"] is False


def case_bad_calls_say_what_to_do():
    with raises(TypeError, "takes a torch.nn.Module first"):
        plumb.check_export("net.onnx", NET)
    with raises(TypeError, "do not fit Net.forward"):
        plumb.check_export(NET, net_model(), (IMAGE, IMAGE))
    with raises(plumb.InvalidError, "drop them or iterations"):
        plumb.check_export(NET, net_model(), IMAGE, iterations=2)
    with raises(plumb.InvalidError, "give the exported model"):
        plumb.check_export(NET)
    with raises(plumb.Error, "missing.onnx"):
        plumb.check_export(NET, "missing.onnx", IMAGE)
    with raises(plumb.RunError, "ZeroDivisionError"):
        plumb.check_export(Calling(lambda self, x: 1 / 0), net_model(), IMAGE)
    with (
        mock.patch.dict(sys.modules, onnxscript=None),
        raises(plumb.NotInstalledError, r'onnxscript .* pip install "plumb-onnx\[torch\]"'),
    ):
        plumb.check_export(NET, args=IMAGE)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    failures = {}
    for name in sys.argv[1:] or [name[5:] for name in globals() if name.startswith("case_")]:
        torch.manual_seed(1)
        try:
            failures[name] = globals()[f"case_{name}"]()
        except Exception:
            failures[name] = traceback.format_exc()
            print(name, failures[name])
    Path("failures.json").write_text(json.dumps(failures))


if __name__ == "__main__":
    main()
