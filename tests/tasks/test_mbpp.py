import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from sparring.errors import UsageError
from sparring.tasks import mbpp
from sparring.tasks.python import load_python_tasks
from sparring.tasks.rows import read_rows
from sparring.tasks.splits import fingerprint

OK = b"HTTP/1.0 200 OK\r\n\r\n"
IDS = [1, 10, 11, 510, 511, 600, 601, 974]
OFFICIAL = [[601, 974], [511, 600], [11, 510]]
ROWS = [
    {"task_id": i, "text": f"Return {i}.", "code": f"def f(): return {i}", "test_list": [f"assert f() == {i}"]}
    for i in IDS
]


def encode(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def ids(splits):
    return [[int(task.id) for task in tasks] for tasks in (splits.train, splits.validation, splits.test)]


@pytest.fixture
def load(tmp_path):
    def load(rows):
        (tmp_path / "mine.txt").write_bytes(encode(rows))
        return load_python_tasks(str(tmp_path / "mine.txt"), seed=0)

    return load


@pytest.fixture
def miniature(monkeypatch):
    """Makes ROWS pass for MBPP."""
    landmarks = {"Return 11.": 11, "assert f() == 11": 11, "Return 601.": 601}
    monkeypatch.setattr(mbpp, "LANDMARKS", {fingerprint(text): i for text, i in landmarks.items()})


@pytest.fixture
def server(miniature, monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.wfile.write(server.reply)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = 0, OK + encode(ROWS)
        server.cached = tmp_path / "cache" / "sparring" / "mbpp.jsonl"
        url = f"http://127.0.0.1:{server.server_port}/mbpp.jsonl"
        monkeypatch.setitem(mbpp.EDITIONS, "mbpp", mbpp.Edition(url, len(ROWS)))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_mbpp_is_downloaded_once(server):
    first = load_python_tasks("mbpp", seed=0)
    assert ids(first) == OFFICIAL
    assert load_python_tasks("mbpp", seed=1) == first
    assert server.requests == 1
    assert list(server.cached.parent.iterdir()) == [server.cached]


@pytest.mark.parametrize("damaged", [b"", encode(ROWS)[:-20], encode(ROWS[:3])], ids=["empty", "cut", "short"])
def test_a_damaged_cache_is_replaced(server, damaged):
    server.cached.parent.mkdir(parents=True)
    server.cached.write_bytes(damaged)
    assert ids(load_python_tasks("mbpp", seed=0)) == OFFICIAL
    assert server.cached.read_bytes() == encode(ROWS)


BAD_REPLIES = {
    "404": b"HTTP/1.0 404 Not Found\r\n\r\n",
    "without response": b"",
    "BadStatusLine": b"hello\r\n",
    "not valid JSON": OK + b"<html>Sign in to this network</html>",
    "expected 8 tasks but got 7": OK + encode(ROWS[:-1]),
    "not MBPP's": OK + encode(ROWS).replace(b"Return", b"Give").replace(b"f()", b"g()"),
    "not valid Python": OK + encode(ROWS).replace(b"def", b"fed"),
}


@pytest.mark.parametrize("cause", BAD_REPLIES)
def test_a_bad_download_is_not_cached_and_says_how_to_pass_a_path(server, cause):
    server.reply = BAD_REPLIES[cause]
    with pytest.raises(UsageError, match=f"(?s){cause}.*--tasks path/to/mbpp.jsonl"):
        load_python_tasks("mbpp", seed=0)
    assert not server.cached.exists()


@pytest.mark.usefixtures("miniature")
class TestRecognition:
    def test_a_subset_keeps_the_official_splits(self, load):
        assert ids(load(ROWS[:4])) == [[], [], [11, 510]]

    def test_a_reworded_copy_is_known_by_its_asserts(self, load):
        assert ids(load([row | {"text": f"Please: {row['text']}"} for row in ROWS])) == OFFICIAL

    def test_a_renumbered_or_extended_copy_must_name_its_splits(self, load):
        renumbered = [row | {"task_id": i} for i, row in enumerate(ROWS, 1)]
        for rows in renumbered, [*ROWS, ROWS[0] | {"task_id": "mine"}]:
            with pytest.raises(UsageError, match="renumbered or not from MBPP"):
                load(rows)
        assert len(load([row | {"split": "test"} for row in renumbered]).test) == len(ROWS)

    def test_one_borrowed_task_does_not_make_a_file_mbpp(self, load):
        assert "at random" in load([row | {"task_id": i} for i, row in enumerate(ROWS[:4], 1)]).notes[0]


def real(name):
    path = Path(os.environ.get("SPARRING_TEST_DATA", ""), "mbpp", name)
    if not path.is_file():
        pytest.skip("needs MBPP under SPARRING_TEST_DATA")
    return path


@pytest.mark.parametrize(
    ("name", "sizes", "removed"),
    [("mbpp.jsonl", [371, 90, 500], [602, 704, 872]), ("sanitized-mbpp.json", [120, 43, 257], [])],
)
def test_real_mbpp_gets_the_official_splits_less_repeats(name, sizes, removed):
    train, validation, test = ids(load_python_tasks(str(real(name)), seed=0))
    assert [len(train), len(validation), len(test)] == sizes
    assert min(test) == 11 and max(test) < 511 <= min(validation) and max(validation) < 601 <= min(train)
    assert not set(removed) & set(train)


@pytest.mark.parametrize("name", ["mbpp.jsonl", "sanitized-mbpp.json"])
def test_any_forty_consecutive_real_tasks_are_recognised(name):
    texts = [
        (row.task_id(), [row.fields.get("text") or row.text("prompt"), *row.texts("test_list")])
        for row in read_rows(real(name))
    ]
    for start in range(len(texts) - 39):
        assert mbpp.official_splits(dict(texts[start : start + 40]), name)
