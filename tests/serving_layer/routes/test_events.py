import gzip
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from serving_layer.http.protocol import MAX_HEAD_BYTES
from tests.support.services.api import ADMIN, ADMIN_TOKEN, INGEST, INGEST_TOKEN
from tests.support.services.topics import read_topic
from upswell.core.events.limits import MAX_EVENT_BYTES, MAX_REQUEST_BYTES

ONE, BULK = "/api/v1/events/hashtags", "/api/v1/events/hashtags/bulk"


def event(post, **fields):
    return json.dumps({"postId": post, "hashtags": ["WorldCup", "#Football"]} | fields).encode()


def faulted(answer, status):
    assert answer.status_code == answer.json()["status"] == status, answer.text
    assert answer.headers["content-type"] == "application/problem+json"
    return [error["field"] for error in answer.json()["errors"]]


def test_an_accepted_event_is_on_the_topic_unchanged(api, api_settings):
    body = b'{\n  "postId": "one",\n  "hashtags": ["Fu\xc3\x9fball"],\n  "other": {"x": 1}\n}\n'
    # What curl sends when no type is named.
    answer = api.post(
        ONE, content=body, headers=INGEST | {"Content-Type": "application/x-www-form-urlencoded"}
    )
    assert (answer.status_code, answer.json()) == (202, {"status": "accepted"})
    assert read_topic(api_settings).count(body) == 1


def test_concurrent_posts_each_get_their_own_outcome(api, api_settings):
    bodies = [event(f"many{n}", userWeight=0.5 if n % 3 else 7) for n in range(150)]
    with ThreadPoolExecutor(30) as threads:
        answers = list(threads.map(lambda body: api.post(ONE, content=body, headers=INGEST), bodies))
    assert [answer.status_code for answer in answers] == [202 if n % 3 else 422 for n in range(150)]
    sent = [value for value in read_topic(api_settings) if b"many" in value]
    assert sorted(sent) == sorted(body for n, body in enumerate(bodies) if n % 3)


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b'{"hashtags": ["a"]}', 422, "postId"),
        (event("bad", hashtags={"a": 1}), 422, "hashtags"),
        (event("bad", timestamp="yesterday"), 422, "timestamp"),
        (event("bad", kind="like"), 422, "kind"),
        (b"", 400, "body"),
        (b'{"postId": "bad', 400, "body"),
        (b'{"postId": "bad\xff"}', 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (event("bad").decode().encode("utf-16"), 400, "body"),
        (gzip.compress(event("bad"), mtime=0), 400, "Content-Encoding"),
        (event("bad", text="x" * MAX_EVENT_BYTES), 413, "body"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_event_names_its_fault(api, body, status, field):
    assert faulted(api.post(ONE, content=body, headers=INGEST), status) == [field]


def test_bulk_takes_the_good_lines_and_numbers_the_bad(api, api_settings):
    lines = [
        b"\xef\xbb\xbf" + event("bulk1"),
        b"",
        b"nonsense",
        event("bulk2"),
        b"  ",
        b'{"text": "#a"}',
        b"",
    ]
    answer = api.post(BULK, content=b"\r\n".join(lines), headers=INGEST)
    assert (answer.status_code, answer.json()["accepted"]) == (202, 2)
    assert [rejection["line"] for rejection in answer.json()["rejected"]] == [3, 6]
    assert answer.json()["rejected"][1]["reason"].startswith("postId")
    sent = [json.loads(value)["postId"] for value in read_topic(api_settings) if b"bulk" in value]
    assert sorted(sent) == ["bulk1", "bulk2"]


def test_bulk_reads_gzip_up_to_the_limit(api):
    def post(body, encoding="gzip"):
        return api.post(BULK, content=body, headers=INGEST | {"Content-Encoding": encoding})

    halves = gzip.compress(event("zip1") + b"\n") + gzip.compress(event("zip2"))
    assert post(halves).json() == {"accepted": 2, "rejected": []}
    assert faulted(post(halves[:-9]), 400) == ["body"]
    assert faulted(post(gzip.compress(b" " * (MAX_REQUEST_BYTES + 1), 1)), 413) == ["body"]
    assert faulted(post(halves, "br"), 415) == ["Content-Encoding"]


def test_bulk_says_what_is_wrong_with_a_whole_body(api):
    assert api.post(BULK, content=b"", headers=INGEST).json() == {"accepted": 0, "rejected": []}
    assert "JSON Lines" in api.post(BULK, content=b"[%s]" % event("list"), headers=INGEST).json()["detail"]
    assert faulted(api.post(BULK, content=b"x\n" * 600_000, headers=INGEST), 413) == ["body"]


def test_the_answer_to_many_bad_lines_is_bounded(api):
    body = gzip.compress(b"x\n" * 20_000 + event("among-bad"))
    answer = api.post(BULK, content=body, headers=INGEST | {"Content-Encoding": "gzip"}).json()
    assert (answer["accepted"], len(answer["rejected"]), answer["rejectedTotal"]) == (1, 1_000, 20_000)


def test_stalled_uploads_keep_no_other_waiting(api):
    head = f"POST {BULK} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {INGEST_TOKEN}\r\n"
    head += "Content-Length: 99\r\n\r\n{"
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection((api.base_url.host, api.base_url.port)))
            for _ in range(12)
        ]
        for connection in stalled:
            connection.sendall(head.encode())
        assert api.post(BULK, content=event("past-stalls"), headers=INGEST).json()["accepted"] == 1
        assert select.select(stalled, [], [], 0)[0] == []  # none has had to time out for it


@pytest.mark.parametrize("path", [ONE, BULK])
def test_a_private_post_reaches_kafka_without_its_text(api, api_settings, path):
    body = event(f"private{path}", text="for your eyes only", visibility="direct")
    assert api.post(path, content=body, headers=INGEST).status_code == 202
    sent = [json.loads(value) for value in read_topic(api_settings) if b"private" in value]
    assert {"postId": f"private{path}", "visibility": "private"} in sent and "eyes" not in str(sent)


def test_a_parameter_that_a_call_does_not_know_is_named(api):
    assert faulted(api.post(ONE, params={"kind": "search"}, content=event("x"), headers=INGEST), 422) == [
        "kind"
    ]
    for _ in range(2):  # the second answer could come from the cache
        assert faulted(api.get("/api/v1/trending?regoin=in"), 422) == ["regoin"]
    assert faulted(api.get("/api/v1/hashtags/a?sort=count"), 422) == ["sort"]
    assert (
        api.get("/api/v1/trending?_=1&_cb=2").is_success and api.get("/api/v1/trends/tags?any=1").is_success
    )


def test_a_large_body_is_refused_before_it_is_sent(api):
    head = f"POST {BULK} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {INGEST_TOKEN}\r\n"
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {MAX_REQUEST_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_offer_of_http2_is_passed_over(api):
    """Java's client makes one by default."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for _ in range(2):
        assert api.post(ONE, content=event("java"), headers=INGEST | offer).status_code == 202
        assert api.get("/healthz", headers=offer).is_success
    other = INGEST | offer | {"Upgrade": "other"}
    assert faulted(api.post(BULK, content=b"", headers=other), 400) == ["Upgrade"]


def test_endless_headers_are_refused(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(MAX_HEAD_BYTES + 1, b"x"))
        assert connection.recv(100).startswith(b"HTTP/1.1 431")


def test_a_chunked_body_has_the_same_limit(api):
    chunks = (b" " * 65_536 for _ in range(MAX_EVENT_BYTES // 65_536 + 1))
    assert faulted(api.post(ONE, content=chunks, headers=INGEST), 413) == ["body"]


def test_each_token_opens_only_its_own_calls(api, api_settings):
    wrong = [
        {},
        {"Authorization": "Bearer"},
        {"Authorization": INGEST_TOKEN},
        {"Authorization": b"Bearer \xe9"},
    ]
    for path, other in ((ONE, ADMIN), (BULK, ADMIN), ("/api/v1/admin/blocks", INGEST)):
        for headers in (*wrong, other):
            answer = api.post(path, content=event("sneaked"), headers=headers)
            assert faulted(answer, 401) == ["Authorization"]
            assert answer.headers["www-authenticate"] == "Bearer"
    assert api.get("/api/v1/admin/blocks", headers=ADMIN).headers["cache-control"] == "no-store"
    assert api.head("/api/v1/admin/blocks").status_code == 401
    assert not any(b"sneaked" in value for value in read_topic(api_settings))
    assert INGEST_TOKEN not in api.log.read_text() and ADMIN_TOKEN not in api.log.read_text()
