"""Calling a pipe from Python: requests, batching, limits and closing."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from piping import (
    FOR_EVER,
    PACKAGE,
    PATIENCE,
    Gate,
    answer,
    ask,
    from_threads,
    plumb,
    refused,
    stage,
    until,
)


def test_a_call_changes_the_dictionary_in_place():
    thing, array = object(), np.arange(6)[::2]
    request = {"data": [array, 2**80, 1.5, True], "word": "é", "thing": thing, 7: "not a key"}
    data = request["data"]
    assert plumb.pipe({"backend": "Identity"})(request, extra=b"x") is None
    assert request["data"] is data and request["result"] is data
    assert request["word"] == "é".encode() and request["thing"] is thing
    assert request["extra"] == b"x" and request[7] == "not a key"


def test_the_callers_data_and_configuration_are_left_alone():
    stage(lambda data: data + b"!", "shout")
    config = {"backend": "S[Python[shout],Python[shout]]", "instance_num": 2}
    request = ask(plumb.pipe(config), "a")
    assert request == {"data": "a", "result": b"a!!"} and config["instance_num"] == 2


def test_a_list_that_holds_itself_travels():
    data = []
    data.append(data)
    assert answer({"backend": "Identity"}, data) is data


@pytest.mark.parametrize(
    ("request_", "kind", "words"),
    [
        ({}, IndexError, "no 'data'"),
        ({"data": 1, "node_name": "nowhere"}, IndexError, "no node named 'nowhere'"),
        ({"data": 1, "deadline_ms": "soon"}, RuntimeError, "deadline_ms is bytes"),
        ({"data": 1, "event": None}, RuntimeError, "submit"),
    ],
)
def test_a_bad_request_is_refused_and_loses_its_old_result(request_, kind, words):
    request = request_ | {"result": "old"}
    with pytest.raises(kind, match=words):
        plumb.pipe({"backend": "Identity"})(request)
    assert "result" not in request


@pytest.mark.parametrize("given", [3, "text", None, [{"data": 1}, 3]])
def test_only_dictionaries_are_requests(given):
    with pytest.raises(RuntimeError, match="must be a dict"):
        plumb.pipe({"backend": "Identity"})(given)


def test_a_stage_that_raises_fails_only_that_request():
    batches = stage(lambda data: 12 // data, "divide", 4)
    pipe = plumb.pipe({"backend": "Python[divide]"})
    requests = [{"data": n, "result": "old"} for n in (1, 0, 3, 4, 6)]
    words = r"1 of 5 .* at 1: node 'default': stage 'divide': ZeroDivisionError.*test_pipe.py:\d+"
    with pytest.raises(RuntimeError, match=words):
        pipe(requests)
    assert [request.get("result") for request in requests] == [12, None, 4, 3, 2]
    assert b"ZeroDivisionError" in requests[1]["error"] and "error" not in requests[0]
    assert batches == [[1, 0, 3, 4], [1], [0], [3], [4], [6]]
    assert pipe.stats()["default"].failures == 1


def test_a_stage_that_gives_nothing_fails_softly():
    stage(lambda data: None, "mute")
    request = ask(plumb.pipe({"backend": "Python[mute]"}), 1, result="old")
    assert request == {"data": 1, "error": b"node 'default': stage 'mute': it gave no result"}


def test_each_request_gets_all_stages_or_no_result():
    stage(lambda data: data if data % 2 else None, "odd")
    batches = stage(lambda data: data * 10, "times", 4)
    stage(lambda data: data + 1, "plus")
    requests = [{"data": n} for n in range(4)]
    plumb.pipe({"backend": "S[Python[odd],Python[times],Python[plus]]"})(requests)
    assert [request.get("result") for request in requests] == [None, 11, None, 31]
    assert batches == [[1, 3]] and b"stage 'odd'" in requests[2]["error"]


def test_each_instance_is_an_object_that_is_given_its_keys():
    made = []

    class Stage:
        def init(self, config):
            made.append((weakref.ref(self), config))
            return config["anything"] != "bad"

        def forward(self, requests):
            pass

    plumb.register_backend(Stage, "keyed")
    config = {"backend": "Python[keyed]", "instance_num": "2&1", "anything": "TASK_BOX_KEY&2.5"}
    with plumb.pipe({"global": {"usual": True}, "only": config}):
        assert [keys["anything"] for _, keys in made] == ["box", "box", "2.5"]
        assert made[0][1]["usual"] == "true" and made[0][1]["node_name"] == "only"
        assert len({id(stage()) for stage, _ in made}) == 3
    assert not any(stage() for stage, _ in made)
    refused(RuntimeError, config | {"anything": "bad"}, "stage 'keyed'", "must return True")


def test_a_lone_caller_runs_on_its_own_thread_and_does_not_wait():
    stage(lambda data: threading.get_ident(), "who", 4)
    nodes = {"a": {"next": "b"}, "b": {"next": "b.2"}, "b.2": {}}
    pipe = plumb.pipe({"backend": "Python[who]", "batching_timeout": FOR_EVER} | nodes)
    assert {ask(pipe, 0)["result"] for _ in range(50)} == {threading.get_ident()}


def test_two_callers_come_to_share_batches_without_the_timeout():
    class Slow:
        def max(self):
            return 4

        def forward(self, requests):
            time.sleep(0.2)
            for request in requests:
                request["result"] = len(requests)

    plumb.register_backend(Slow, "slow")
    pipe = plumb.pipe({"backend": "Python[slow]", "batching_timeout": FOR_EVER})
    sizes = from_threads(lambda _: [ask(pipe, 0)["result"] for _ in range(8)], range(2))
    assert all(each.count(2) >= 4 for each in sizes), sizes


def test_a_batch_keeps_filling_until_an_instance_is_free():
    gate = Gate(size=4)
    pipe = plumb.pipe({"backend": "Python[gate]", "batching_timeout": 0.5})
    futures = [gate.hold(pipe, 0)]
    for n in range(1, 7):
        futures.append(pipe.submit({"data": n}))
        time.sleep(0.002)
    assert pipe.stats()["default"].queued == 6
    gate.opened.set()
    assert [future.result(PATIENCE)["result"] for future in futures] == list(range(7))
    assert gate.batches == [[0], [1, 2, 3, 4], [5, 6]]
    stats = pipe.stats()["default"]
    assert (stats.requests, stats.batches, stats.batch_sizes) == (7, 3, {1: 1, 2: 1, 4: 1})
    assert stats.queue_s > 0.002 * 21 and stats.run_s > 0.012 and stats.max == 4


@pytest.mark.parametrize(("timeout", "expected"), [(FOR_EVER, [[1, 0]]), (5, [[1], [0]])])
def test_a_node_waits_for_what_is_on_its_way_until_the_timeout(timeout, expected):
    gate = Gate()
    plumb.register_filter(lambda r: plumb.Status.Skip if r["data"] else plumb.Status.Run, "quick")
    batches = stage(lambda data: data, "last", 4)
    pipe = plumb.pipe(
        {
            "first": {"next": "slow"},
            "slow": {"backend": "Python[gate]", "filter": "Python[quick]", "next": "last"},
            "last": {"backend": "Python[last]", "batching_timeout": timeout},
        }
    )
    futures = [gate.hold(pipe, 0), pipe.submit({"data": 1})]
    until(lambda: batches if timeout == 5 else pipe.stats()["last"].queued)
    gate.opened.set()
    assert [future.result(PATIENCE)["result"] for future in futures] == [0, 1]
    assert batches == expected


def test_equal_shapes_are_batched_together():
    batches = stage(lambda data: data, "shapes", 3)
    shapes = [(2,), (3,), (2,), (1, 2), (3,), (2,), (2,)]
    plumb.pipe({"backend": "Python[shapes]"})([{"data": np.zeros(shape)} for shape in shapes])
    found = [[array.shape for array in batch] for batch in batches]
    assert found == [[(2,)] * 3, [(3,)] * 2, [(1, 2)], [(2,)]]


def test_instances_run_side_by_side():
    barrier = threading.Barrier(3, timeout=PATIENCE)
    stage(lambda data: barrier.wait(), "meet")
    requests = [{"data": 0} for _ in range(3)]
    plumb.pipe({"backend": "Python[meet]", "instance_num": 3})(requests)
    assert {request["result"] for request in requests} == {0, 1, 2}


def test_a_full_queue_refuses_a_submission_and_holds_up_a_call():
    gate = Gate()
    pipe = plumb.pipe({"backend": "Python[gate]", "queue_size": 2})
    futures = [gate.hold(pipe), pipe.submit({"data": 1}), pipe.submit({"data": 2})]
    with pytest.raises(plumb.QueueFull, match="node 'default' has 2 requests waiting"):
        pipe.submit(late := {"data": 3})
    assert b"requests waiting" in late["error"]
    with pytest.raises(TimeoutError, match="deadline"):
        ask(pipe, 4, deadline_ms=5)
    requests = [{"data": n} for n in range(100)]
    caller = threading.Thread(target=pipe, args=[requests])
    caller.start()
    time.sleep(0.02)
    assert pipe.stats()["default"].queued == 2
    gate.opened.set()
    caller.join(PATIENCE)
    assert [request["result"] for request in requests] == list(range(100))
    assert all("result" in future.result(PATIENCE) for future in futures)


def test_a_request_whose_deadline_passes_in_the_queue_is_never_run():
    gate = Gate()
    pipe = plumb.pipe({"backend": "Python[gate]", "deadline_ms": 300})
    held = gate.hold(pipe, 0, deadline_ms=0)
    patient = pipe.submit({"data": 1, "deadline_ms": 1000.0 * PATIENCE})
    with pytest.raises(TimeoutError, match="node 'default': its deadline passed"):
        ask(pipe, 2)
    assert isinstance(pipe.submit({"data": 3}).exception(PATIENCE), TimeoutError)
    gate.opened.set()
    assert (held.result(PATIENCE)["result"], patient.result(PATIENCE)["result"]) == (0, 1)
    assert gate.batches == [[0], [1]] and pipe.stats()["default"].expired == 2


def test_closing_answers_what_is_in_flight_and_refuses_the_rest():
    gate = Gate(size=4)
    pipe = plumb.pipe({"backend": "Python[gate]", "batching_timeout": FOR_EVER})
    futures = [gate.hold(pipe, 0), pipe.submit({"data": 1})]
    closers = [threading.Thread(target=pipe.close) for _ in range(2)]
    for closer in closers:
        closer.start()

    def is_closed():
        try:
            futures.append(pipe.submit({"data": len(futures)}))
        except RuntimeError as error:
            return "the pipe is closed" in str(error)

    until(is_closed)
    gate.opened.set()
    for closer in closers:
        closer.join(PATIENCE)
    assert [future.result(0)["result"] for future in futures] == list(range(len(futures)))
    with pytest.raises(RuntimeError, match="the pipe is closed"):
        ask(pipe, 0)


@pytest.mark.parametrize(("act", "words"), [("close", "cannot be closed"), ("call", "itself")])
def test_a_stage_cannot_wait_for_itself(act, words):
    stage(lambda data: pipe.close() if act == "close" else ask(pipe, 0), "selfish")
    pipe = plumb.pipe({"backend": "Python[selfish]"})
    with pytest.raises(RuntimeError, match=words):
        ask(pipe, 0)


def test_nothing_of_a_request_is_kept():
    class Thing:
        pass

    stage(lambda data: [data, Thing()], "pair", 2)
    pipe = plumb.pipe({"backend": "S[Python[pair],Identity]"})
    requests = [{"data": np.ones(3), "thing": Thing()} for _ in range(3)]
    pipe(requests)
    requests.append(pipe.submit({"data": np.ones(3), "thing": Thing()}).result(PATIENCE))
    stage(lambda data: data, "pair")
    things = [weakref.ref(thing) for r in requests for thing in (r["thing"], r["result"][1])]
    del requests
    until(lambda: gc.collect() >= 0 and not any(thing() for thing in things))


def test_each_of_many_callers_gets_its_own_answer():
    stage(lambda n: None if n % 7 == 0 else 1 // (n % 11) * 0 - n, "mixed", 5)
    pipe = plumb.pipe({"backend": "Python[mixed]", "instance_num": 3, "queue_size": 6})

    def call(n):
        try:
            return ask(pipe, n).get("result", "soft")
        except RuntimeError:
            return "hard"

    expected = ["soft" if n % 7 == 0 else -n if n % 11 else "hard" for n in range(5000)]
    assert from_threads(call, range(5000), 16) == expected


@pytest.mark.parametrize(
    ("kind", "config", "words"),
    [
        (RuntimeError, {}, "empty"),
        (RuntimeError, {"backend": "Identiy"}, "did you mean 'Identity'"),
        (RuntimeError, {"backend": "Python[unheard]"}, "no backend named 'unheard'"),
        (RuntimeError, {"instance_num": "dd"}, "instance_num is 'dd'"),
        (RuntimeError, {"instance_num": 0}, "from 1 to 1024"),
        (RuntimeError, {"batching_timeout": "nan"}, "batching_timeout is 'nan'"),
        (RuntimeError, {"scheduler": "Mine"}, "only one scheduler"),
        (RuntimeError, "missing.toml", "cannot read missing.toml"),
        (RuntimeError, "missing.yaml", "reading missing.yaml"),
        (ValueError, {"backend": "S[Identity"}, "a ']' is missing"),
        (ValueError, {"backend": "S[Identity]]"}, "nothing opens the ']'"),
        (ValueError, {"backend": "S[]"}, "a backend's name"),
        (ValueError, {"backend": "S[" * 100 + "Identity" + "]" * 100}, "16 deep"),
        (ValueError, {"backend": "S", "S::backend": "S"}, "16 deep"),
        (ValueError, {"backend": "S[(or)Identity]"}, "first stage"),
        (ValueError, {"backend": "Identity,Identity"}, "Sequential"),
        (ValueError, {"backend": "Identity[Identity]"}, "takes no stages"),
        (ValueError, {"backend": "Identity(maks=2)"}, "'maks'"),
        (ValueError, {"instance_nun": 2}, "did you mean 'instance_num'"),
        (ValueError, {"resize_h": 2, "a": {}}, "'resize_h'"),
        (ValueError, {"max": [1, 2]}, "one number or one text"),
        (ValueError, {"max": "1&2", "instance_num": "1&2&3"}, "ampersands"),
        (ValueError, {"backend": "S[Identity,Identity]", "max": "1|2|3"}, "for 2 stages"),
        (ValueError, {"backend": "ResizeMat", "resize_h": 2}, "needs the key `resize_w`"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(kind, config, words):
    refused(kind, config, words)


def test_only_one_stage_of_a_sequence_takes_batches():
    stage(lambda data: data, "wide", 2)
    refused(RuntimeError, {"backend": "S[Python[wide],Python[wide]]"}, "give each a node")


def test_stages_get_their_own_parts_of_a_value():
    class Append:
        def init(self, config):
            self.word = config.get("word", "-").encode()
            return True

        def forward(self, requests):
            requests[0]["result"] = requests[0]["data"] + self.word

    plumb.register_backend(Append, "add")
    config = {
        "backend": " SyncTensor ",
        "SyncTensor::backend": "S[ Python[add], S[Python[add]], Python(word=c,d)[add], Torch ]",
        "word": "|b||",
        "Interpreter::backend": "PipelineV3",
    }
    assert answer(config, b"") == b"-bc,d"


TEXTS = {
    "toml": 'max = 3\n[a] # 注\nnext = "b"\n[b]\n"S::backend" = "Identity"\nbackend = "S"\n',
    "yaml": "max: 3\na: # 注\n  next: b\nb:\n  S::backend: Identity\n  backend: S\n",
    "json": '{"global": {"max": 3},\n"a": {"next": "b"}, "b": {}}',
}


@pytest.mark.parametrize("extension", TEXTS)
@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_files_are_read_as_people_save_them(extension, mark, line_end):
    path = Path(f"my pipe.{extension.upper() if mark else extension}")
    path.write_bytes((mark + TEXTS[extension].replace("\n", line_end)).encode())
    pipe = plumb.pipe(path)
    assert ask(pipe, 5)["result"] == 5
    assert {name: stats.max for name, stats in pipe.stats().items()} == {"a": 3, "b": 3}


def test_parse_toml_gives_text():
    Path("a.toml").write_text("max = 4\n[a]\nnext = 'a.2'\n[a.2]\n")
    assert plumb.parse_toml("a.toml") == {"global": {"max": "4"}, "a": {"next": "a.2"}, "a.2": {}}
    Path("a.toml").write_text("max = \n")
    refused(ValueError, "a.toml", "a.toml is not valid TOML", "line 1")


def run_python(code, python=sys.executable):
    done = subprocess.run(
        [python, "-c", f"import plumb\n{code}"],
        env=os.environ | {"PYTHONPATH": str(PACKAGE)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_program_may_end_with_calls_in_flight():
    code = """
import contextlib, threading, time
class Slow:
    def forward(self, requests):
        time.sleep(0.01)
        requests[0]["result"] = object()
plumb.register_backend(Slow, "slow")
pipe = plumb.pipe({"backend": "Python[slow]", "instance_num": 2})
def call():
    with contextlib.suppress(RuntimeError):
        while True:
            pipe({"data": object()})
for _ in range(4):
    threading.Thread(target=call, daemon=True).start()
pipe.submit({"data": 0}).add_done_callback(lambda future: print("result" in future.result()))
"""
    assert run_python(code) == "True\n"


def test_a_process_that_a_stage_starts_can_be_ended():
    def terminated(data):
        with subprocess.Popen(["sleep", "5"]) as child:
            child.terminate()
        return child.returncode

    stage(terminated, "starter")
    with plumb.pipe({"backend": "Python[starter]"}) as pipe:
        assert pipe.submit({"data": 0}).result(PATIENCE)["result"] == -signal.SIGTERM


def test_a_child_of_a_fork_is_told_to_open_its_own():
    code = """
import os, pathlib
pipe = plumb.pipe({"backend": "Identity"})
# A thread that is starting may hold a lock of AddressSanitizer's, which the child would wait for.
def awake():
    return sum(") S " not in p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/stat"))
while any(awake() > 1 for _ in range(100)):
    pass
if os.fork() == 0:
    try:
        pipe(request := {"data": 1})
    except RuntimeError as error:
        print(error, request["error"])
else:
    assert os.wait()[1] == 0
"""
    assert run_python(code).count("before a fork") == 2


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_what_is_to_end_the_program_reaches_the_caller(kind):
    def once(data):
        if len(batches) == 1:
            raise kind
        return data

    batches = stage(once, "ending", 2)
    pipe = plumb.pipe({"backend": "Python[ending]"})
    with pytest.raises(kind):
        pipe([{"data": 1}, {"data": 2}])
    assert ask(pipe, 3)["result"] == 3


def interrupt(call, once):
    """Presses Ctrl-C once the condition holds, and expects that to end the call."""

    def press():
        until(once)
        signal.raise_signal(signal.SIGINT)

    pressing = threading.Thread(target=press)
    with pytest.raises(KeyboardInterrupt):
        pressing.start()
        call()
    pressing.join()


@pytest.mark.parametrize("entry", ["gate", "jumper"])
def test_ctrl_c_ends_a_call_that_waits_and_spares_the_others(entry):
    gate = Gate()
    nodes = {"gate": {"backend": "Python[gate]"}, "jumper": {"backend": "Jump", "jump": "gate"}}
    with plumb.pipe(nodes) as pipe:
        held = gate.hold(pipe, node_name="gate")
        request = {"data": "dropped", "node_name": entry}
        interrupt(lambda: pipe(request), lambda: pipe.stats()["gate"].queued)
        assert "result" not in request and "interrupted" in str(request["error"])
        gate.opened.set()
        assert held.result(PATIENCE)["result"] == b"held"
        assert ask(pipe, 3, node_name=entry)["result"] == 3
    assert gate.batches == [[b"held"], [3]]


def test_ctrl_c_ends_a_call_that_waits_for_room():
    gate = Gate()
    with plumb.pipe({"backend": "Python[gate]", "queue_size": 1}) as pipe:
        gate.hold(pipe)
        requests = [{"data": n} for n in range(3)]
        interrupt(lambda: pipe(requests), lambda: pipe.stats()["default"].queued)
        gate.opened.set()
    assert gate.batches == [[b"held"]] and not any("result" in request for request in requests)


def test_ctrl_c_leaves_a_batch_that_has_begun_to_its_other_callers():
    gate = Gate(size=2)
    config = {"backend": "Python[gate]", "batching_delay": FOR_EVER}
    with plumb.pipe(config) as pipe:
        mate, request = pipe.submit({"data": np.ones(3)}), {"data": np.zeros(3)}
        interrupt(lambda: pipe(request), lambda: gate.batches)
        assert "result" not in request
        gate.opened.set()
        assert mate.result(PATIENCE)["result"].sum() == 3
    assert "result" not in request


def test_what_a_failed_batch_changed_in_place_is_undone():
    def halve(data):
        data[0] /= 2
        data.append(1 // int(data[0][0]))
        return data

    stage(halve, "halve", 4)
    requests = [
        {"data": [np.full(4, n, np.float32)[::step]]} for n, step in ((8, 1), (8, 2), (0, 1))
    ]
    with pytest.raises(RuntimeError, match="1 of 3"):
        plumb.pipe({"backend": "Python[halve]"})(requests)
    assert [(len(r["result"]), r["result"][0][0]) for r in requests[:2]] == [(2, 4)] * 2


def test_a_change_in_place_to_an_array_that_was_copied_is_seen():
    def brighten(request):
        request["data"] += 100
        return plumb.Status.Run

    plumb.register_filter(brighten, "brighten")
    image = np.ones((2, 2, 3), np.uint8)[..., ::-1]
    assert np.all(answer({"backend": "S[Identity,(Python[brighten])Mat2Tensor]"}, image) == 101)


def test_a_malformed_item_spares_the_rest_of_its_list():
    requests = [5, {"data": ("a", 1), "deadline_ms": np.int64(60000)}, {"data": 1, "event": 0}]
    with pytest.raises(RuntimeError, match="must be a dict"):
        plumb.pipe({"backend": "Identity"})(requests)
    assert requests[1]["result"] == ("a", 1)


@pytest.mark.parametrize(("timeout", "sizes"), [(0, {1: 4}), ("0&1", {4: 1})])
def test_a_timeout_of_zero_turns_batching_off(timeout, sizes):
    pipe = plumb.pipe({"max": 4, "batching_timeout": timeout})
    pipe([{"data": n} for n in range(4)])
    assert pipe.stats()["default"].batch_sizes == sizes


def test_a_request_that_is_late_runs_no_further_node():
    stage(lambda data: time.sleep(0.3) or data, "dawdle")
    pipe = plumb.pipe({"a": {"backend": "Python[dawdle]", "next": "b"}, "b": {}})
    with pytest.raises(TimeoutError):
        ask(pipe, 1, deadline_ms=200)
    assert pipe.stats()["b"].requests == 0


def test_a_pipe_that_is_dropped_on_its_own_thread_is_closed():
    gate, closed = Gate(), threading.Event()

    class Mortal:
        def forward(self, requests):
            pass

        def __del__(self):
            closed.set()

    plumb.register_backend(Mortal, "mortal")
    held = [plumb.pipe({"backend": "S[Python[gate],Python[mortal]]"})]
    gate.hold(held[0]).add_done_callback(lambda future: held.clear())
    gate.opened.set()
    assert closed.wait(PATIENCE)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.toml", "[net.v1]\nmax = 3\n"), ("a.yaml", "net:\n  v1:\n    max: 3\n")],
)
def test_a_full_stop_in_a_name_makes_no_second_position_without_a_first(name, text):
    Path(name).write_text(text)
    assert {node: stats.max for node, stats in plumb.pipe(name).stats().items()} == {"net.v1": 3}
