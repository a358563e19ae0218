"""Pipes of several nodes: next, map, filters and jumps."""

import threading
import time

import pytest
from piping import PATIENCE, answer, ask, from_threads, plumb, refused, stage


@pytest.fixture
def passed():
    """Python[note] adds its node's name to the data, and to this list."""
    names = []

    class Note:
        def init(self, config):
            self.name = config["node_name"].encode()
            return True

        def forward(self, requests):
            names.append(self.name.decode())
            requests[0]["result"] = requests[0]["data"] + self.name

    plumb.register_backend(Note, "note")
    return names


def noted(**nodes):
    return {"backend": "Python[note]"} | nodes


def test_branches_run_in_parallel_and_join():
    barrier = threading.Barrier(2, timeout=PATIENCE)
    stage(lambda data: barrier.wait() * 0 + data + 1, "plus")
    stage(lambda data: barrier.wait() * 0 + data * 10, "times")
    config = {
        "in": {"next": "plus, times"},
        "plus": {"backend": "Python[plus]", "next": "out"},
        "times": {"backend": "Python[times]", "next": "out"},
        "out": {"map": "plus[result:data], times[TASK_RESULT_KEY:box, data:seen], in[key:copy]"},
    }
    request = ask(plumb.pipe(config), 4, key=9)
    assert request == {"data": 4, "key": 9, "result": 5, "box": 40, "seen": 4, "copy": 9}


def test_a_map_carries_only_its_pairs_and_the_context():
    class Keys:
        def forward(self, requests):
            requests[0]["result"] = sorted(requests[0])

    plumb.register_backend(Keys, "keys")
    config = {"a": {"next": "b"}, "b": {"backend": "Python[keys]", "map": "[result:data]"}}
    assert answer(config, 1, context={}, other=2) == [b"context", b"data"]


def test_a_second_position_shares_the_queue_and_instances(passed):
    pipe = plumb.pipe(noted(a={"next": "b"}, b={"next": "a.2"}) | {"a.2": {}})
    assert from_threads(lambda _: ask(pipe, b"")["result"], range(40)) == [b"aba"] * 40
    assert {name: stats.requests for name, stats in pipe.stats().items()} == {"a": 80, "b": 40}


def test_a_request_may_name_any_node_and_must_among_several_roots(passed):
    pipe = plumb.pipe(noted(a={"next": "b"}, b={"next": "c"}, c={}, other={}))
    assert [ask(pipe, b"", node_name=n)["result"] for n in ("a", "b", "other")] == [
        b"abc",
        b"bc",
        b"other",
    ]
    with pytest.raises(IndexError, match="needs a node_name.*'a', 'other'"):
        ask(pipe, b"")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("swap", "abcdefg"),
        ("run", "abcdefg"),
        ("or", "acdefg"),
        ("Skip", "acdefg"),
        ("serial_skip", "adefg"),
        ("SubGraphSkip", "a"),
        ("break", "a"),
    ],
)
def test_filters_choose_what_runs(passed, choice, expected):
    config = noted(
        a={"next": "b"},
        b={"filter": choice, "next": "c"},
        c={"next": "d,e"},
        d={"next": "f"},
        e={"next": "f"},
        f={"map": "d[result:data]", "next": "g"},
        g={},
    )
    result = answer(config, b"")
    assert "".join(sorted(passed)) == expected
    assert result.decode() == expected.replace("e", "")[choice == "run" :]


def test_a_subgraph_skip_ends_where_another_branch_joins(passed):
    config = noted(
        a={"next": "b,c"},
        b={"filter": "subgraph_skip", "next": "d"},
        d={"next": "e"},
        c={"next": "e"},
        e={"map": "c[result:data]"},
    )
    assert answer(config, b"") == b"ace" and passed == ["a", "c", "e"]


@pytest.mark.parametrize(
    "config",
    [
        {"backend": "S[S[Identity,Python[note],Python[mute]],(or)Python[note]]"},
        {
            "first": {"backend": "S[Python[note],Python[mute]]", "next": "default"},
            "default": {"backend": "Python[note]", "filter": "or"},
        },
    ],
)
def test_a_fallback_gets_the_original_data_and_clears_the_cause(passed, config):
    stage(lambda data: None, "mute")
    assert ask(plumb.pipe(config), b">") == {"data": b">", "result": b">default"}


def test_a_soft_failure_ends_the_request_with_its_cause(passed):
    stage(lambda data: None, "mute")
    config = noted(a={"next": "b"}, b={"backend": "Python[mute]", "next": "c"}, c={})
    request = ask(plumb.pipe(config), b"")
    assert request == {"data": b"", "error": b"node 'b': stage 'mute': it gave no result"}
    assert passed == ["a"]


def test_every_last_node_must_give_a_result():
    stage(lambda data: None, "mute")
    for order in ("b,c", "c,b"):
        request = ask(
            plumb.pipe({"a": {"next": order}, "b": {"backend": "Python[mute]"}, "c": {}}), 1
        )
        assert "result" not in request and b"node 'b'" in request["error"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"filter": "error"}, "node 'b': filter 'error': it says Error"),
        ({"filter": "Python[odd]"}, "filter 'odd': TypeError: it returned 0, which is no plumb"),
        ({"map": "a[result:box]"}, "map yields no 'data'"),
        ({"map": "a[nothing:data]"}, "map finds no 'nothing' in 'a'"),
    ],
)
def test_a_fault_between_nodes_is_raised(keys, words):
    plumb.register_filter(lambda request: 0, "odd")
    request = {"data": 1}
    with pytest.raises(RuntimeError, match=words):
        plumb.pipe({"a": {"next": "b"}, "b": keys})(request)
    assert "result" not in request


def test_a_filter_may_be_a_class_and_may_change_the_request():
    class Double:
        def forward(self, request):
            request["data"] = 2 * request.pop("result")
            return plumb.Status.Run

    plumb.register_filter(Double, "double")
    assert answer({"backend": "S[Identity,(Python[double])Identity]"}, 4) == 8


def test_jump_calls_another_graph(passed):
    config = noted(a={"backend": "S[Jump,Python[note]]", "jump": "x"}, x={"next": "y"}, y={})
    assert ask(plumb.pipe(config), b"", node_name="a") == {
        "data": b"",
        "node_name": b"a",
        "result": b"xya",
    }


def test_map_reduce_batches_the_elements_and_fails_with_any():
    batches = stage(lambda n: 12 // n if n < 9 else None, "crop", 4)
    pipe = plumb.pipe({"all": {"backend": "MapReduce", "jump": "one"}, "one": {"backend": "crop"}})
    assert ask(pipe, [1, 2, 3, 4, 6], node_name="all")["result"] == [12, 6, 4, 3, 2]
    assert batches == [[1, 2, 3, 4], [6]] and ask(pipe, [], node_name="all")["result"] == []
    request = ask(pipe, [1, 9], node_name="all")
    assert "result" not in request and b"element 1: node 'one'" in request["error"]
    for data, words in (([1, 0], "element 1.*ZeroDivision"), (3, "must be a list")):
        with pytest.raises(RuntimeError, match=words):
            ask(pipe, data, node_name="all")


JUMP = {"backend": "Jump"}


def test_a_jump_keeps_the_deadline_of_its_request():
    stage(lambda data: time.sleep(0.3) or data, "slow")
    later = stage(lambda data: data, "later")
    nodes = {"a": {"backend": "S[slow,Jump]", "jump": "r"}, "r": {"backend": "later"}}
    with pytest.raises(TimeoutError):
        ask(plumb.pipe(nodes), 1, node_name="a", deadline_ms=200)
    assert not later


def test_a_request_keeps_its_deadline_when_its_batch_fails():
    batches = stage(lambda data: time.sleep(0.3) or 1 / data, "fails", size=2)
    later = stage(lambda data: data, "later")
    nodes = {"a": {"backend": "S[fails,Jump]", "jump": "r"}, "r": {"backend": "later"}}
    with pytest.raises(TimeoutError):
        plumb.pipe(nodes)([{"data": 1}, {"data": 0}], node_name="a", deadline_ms=200)
    assert not later, batches


def test_a_jump_does_not_wait_for_the_room_that_its_own_request_takes():
    nodes = {"a": JUMP | {"jump": "r", "next": "c"}, "c": {}, "r": {"next": "c.2"}, "c.2": {}}
    future = plumb.pipe(nodes | {"queue_size": 1}).submit({"data": 1, "node_name": "a"})
    assert future.result(PATIENCE)["result"] == 1


@pytest.mark.parametrize("order", ["b,c", "c,b"])
def test_a_branch_neither_hides_anothers_failure_nor_undoes_its_changes(order):
    class Mark:
        def forward(self, requests):
            requests[0]["mark"] = 1

    plumb.register_backend(Mark, "mark")
    config = {"a": {"next": order}, "b": {"filter": "break"}, "c": {"backend": "Python[mark]"}}
    request = ask(plumb.pipe(config), 1, mark=0)
    assert "result" not in request and request["mark"] == 1


def test_a_table_that_holds_only_a_second_position_is_a_node_if_it_is_named():
    pipe = plumb.pipe({"in": {"next": "rec,rec.2"}, "rec": {"2": {}}})
    assert ask(pipe, 1)["result"] == 1 and pipe.stats()["rec"].requests == 2


@pytest.mark.parametrize(
    ("kind", "config", "words"),
    [
        (RuntimeError, {"a": {"next": "bb"}, "b": {}}, "next names 'bb', which is no node"),
        (RuntimeError, {"a": {"next": "a"}}, "cycle: 'a' comes after 'a'"),
        (
            RuntimeError,
            {"z": {}, "a": {"next": "b"}, "b": {"next": "c,z"}, "c": {"next": "b"}},
            "cycle: '",
        ),
        (RuntimeError, {"a": {"next": "b,b"}, "b": {}}, "twice"),
        (RuntimeError, {"a": {"next": "b,c"}, "b": {"next": "c"}, "c": {}}, "needs a map"),
        (RuntimeError, {"a": {"next": "c"}, "b": {"next": "c"}, "c": {}}, "both lead to 'c'"),
        (RuntimeError, {"a": {"filter": "or"}}, "no map or filter"),
        (RuntimeError, {"a": {"next": "b"}, "b": {"filter": "nor"}}, "no filter named 'nor'"),
        (
            RuntimeError,
            {"a": {"next": "b,c"}, "b": {}, "c": {"map": "b[result:data]"}},
            "does not come before",
        ),
        (RuntimeError, {"a b": {}}, "cannot name a node"),
        (RuntimeError, {"a": JUMP | {"jump": "b"}, "b": JUMP | {"jump": "a"}}, "cycle"),
        (RuntimeError, {"a": JUMP | {"jump": "c"}, "b": {"next": "c"}, "c": {}}, "no root"),
        (ValueError, {"a": JUMP}, "needs the key `jump`"),
        (ValueError, {"a": {}, "a.2": {"nxet": "a"}}, "did you mean 'next'"),
        (ValueError, {"a": {"backend": "MapReduce(jump=b,merge=x)"}, "b": {}}, "name result too"),
        *(
            (ValueError, {"a": {"next": "b"}, "b": {"map": text}}, "must read like")
            for text in ("a", "a[result]", "a[result:data", "a[[x:y]", "a[x:y]a[x:y]", "a[:data]")
        ),
    ],
)
def test_a_bad_graph_is_refused_by_name(kind, config, words):
    refused(kind, config, words)
