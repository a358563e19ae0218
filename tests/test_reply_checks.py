"""What `plumb bench` and `plumb tune` take for a right reply."""

import json
from pathlib import Path

import pytest
from mocks import Servicer, grpc_mock
from support import model
from tritonclient.grpc import service_pb2

ID = 50000


def expect(output):
    steps = {"data": [{"x": [ID]}], "validation_data": [{"y": [output]}]}
    Path("data.json").write_text(json.dumps(steps))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_id_that_is_only_near_is_a_wrong_reply(release, dtype):
    model(f"({dtype}[N, 1] x) => ({dtype}[N, 1] y) {{ y = Identity(x) }}")
    line = "bench model.onnx --ref --input-data data.json --request-count 4"
    expect(ID)
    assert release.report(f"{line} --rtol 0.01")["points"][0]["checked"] == 4
    expect(ID + 1)
    for tolerance in ("", "--rtol 0.01"):
        assert "the output 'y' is off by up to 1" in release(f"{line} {tolerance}", 1)
    release(f"{line} --atol 1")


def test_a_search_refuses_a_default_whose_id_is_only_near(release):
    model("(int64[N, 1] x) => (int64[N, 1] y) { y = Identity(x) }")
    expect(ID + 1)
    said = release("tune model.onnx --input-data data.json --rtol 0.01", 2)
    assert "against validation_data" in said and "the output 'y' is off by up to 1" in said


def test_a_stream_whose_replies_have_no_id_is_not_passed_unchecked(plumb, monkeypatch):
    def answer_wrongly(self, requests, context):
        for request in requests:
            reply = self.ModelInfer(request, context)
            reply.id = ""
            yield service_pb2.ModelStreamInferResponse(infer_response=reply)

    monkeypatch.setattr(Servicer, "ModelStreamInfer", answer_wrongly)
    expect(1)
    with grpc_mock() as line:
        line += " --streaming --request-count 4"
        plumb(line)
        plumb.refuses(f"{line} --input-data data.json", "no reply of 'mock' could be checked")
