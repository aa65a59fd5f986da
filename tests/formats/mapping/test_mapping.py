import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import Top, write
from upswell.formats.mapping.paths import find, parse_path
from upswell.formats.mapping.records import encode_events, to_events, user_mapping

KEYS = st.sampled_from("ab")
WORDS = st.sampled_from(["x", "y", "[z", "é'\"", None])
OBJECTS = st.recursive(
    st.dictionaries(KEYS, WORDS),
    lambda inner: st.dictionaries(KEYS, inner | WORDS | st.lists(inner | WORDS, max_size=3)),
    max_leaves=8,
)


def walked(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in walked(item, keys)]
    if not keys:
        return [] if value is None else [value]
    return walked(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else []


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(OBJECTS, min_size=1, max_size=6),
    st.sets(st.lists(KEYS, min_size=1, max_size=3).map(tuple), min_size=1),
)
def test_a_path_gives_what_a_walk_through_objects_and_lists_gives(records, paths):
    for path, found in find(pl.Series(map(json.dumps, records)), paths).items():
        rows, values = found.every()
        got = [
            (row, json.loads(one) if one[0] == "{" else one) for row, one in zip(rows, values, strict=True)
        ]
        assert got == [(row, one) for row, record in enumerate(records) for one in walked(record, path)]


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("p.tags.name", ["a", "b"]),
        ("$.p.tags[*].name", ["a", "b"]),
        ("p.tags[].name", ["a", "b"]),
        ("p.tags[1].name", ["b"]),
        ("p.tags.0.name", ["a"]),
        ("p.tags[type=tag].name", ["b"]),
        ("p.pairs[0=t].1", ["c"]),
        ('p."a.b/c"', ["1"]),
    ],
)
def test_forms_of_paths(path, values):
    tags = [{"name": "a"}, {"name": "b", "type": "tag"}]
    record = {"p": {"tags": tags, "pairs": [["p", "x"], ["t", "c"]], "a.b/c": 1}}
    (found,) = find(pl.Series([json.dumps(record)]), [parse_path(path)]).values()
    assert found.every()[1].to_list() == values


def mapped(records, fields, **rules):
    mapping = user_mapping(fields, rules)
    found = mapping.read(pl.Series([json.dumps(record).encode() for record in records]), 10**6)
    events = map(json.loads, encode_events(to_events(found, mapping)))
    return [{name: value for name, value in event.items() if value} for event in events]


def test_rules_and_templates():
    row = {"id": 1, "site": "s", "labels": "a b", "audience": "all", "by": {"bot": True}}
    records = [
        row,
        row | {"op": "x"},
        row | {"op": "m"},
        row | {"op": "m", "audience": "friends"},
        row | {"audience": None},
        row | {"type": "like"},
    ]
    fields = {"postId": "{site}/{id}", "hashtags": "tags | labels", "region": "'eu'"}
    rules = {"delete": 'op = "x"', "edit": "op = m, n", "public": "audience = all", "bot": "by.bot"}
    post = {"postId": "s/1", "hashtags": ["a", "b"], "region": "eu", "userWeight": "0"}
    delete = {"postId": "s/1", "kind": "delete"}
    assert mapped(records, fields, skip="type & type != post", **rules) == [
        post,
        delete,
        post | {"kind": "edit"},
        delete,
    ]


def test_a_visibility_beside_the_text_is_heeded_unasked(tmp_path):
    records = [
        {"id": number, "a": {"b": {"visibility": visibility, "c": [{"said": f"#{visibility}"}]}}}
        for number, visibility in enumerate(["PUBLIC", "home"], 7)
    ]
    assert mapped(records, {"postId": "id", "text": "a.b.c.said"}) == [{"postId": "7", "text": "#PUBLIC"}]
    assert Top(write(tmp_path / "posts.jsonl", records), "--column", "text=a.b.c.said").rows == [
        ("PUBLIC", 1, 1)
    ]


def test_a_file_is_read_by_the_topics_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        tmp_path / "upswell.toml",
        '[source_fields]\npostId = "after.id | before.id"\ntext = "after.says"\nkind = "op"',
    )
    records = [{"op": "c", "after": {"id": n, "says": "#tea"}} for n in (1, 2)] + [
        {"op": "d", "before": {"id": 1}}
    ]
    assert Top(write(tmp_path / "dump.jsonl", records), "--source-fields").rows == [("tea", 1, 1)]
