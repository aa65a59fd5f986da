import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support.files import Top, write
from upswell.cli import upswell
from upswell.core.errors import UpswellError

START = 1_710_000_000


def posts(*tags):
    return [
        {
            "postId": n,
            "hashtags": [tag],
            "timestamp": START + 60 * n,
            "userId": n % 2,
            "region": ["IN/KA", "us"][n % 2],
        }
        for n, tag in enumerate(tags)
    ]


def test_folding_joins_case_and_form_but_not_accents(tmp_path):
    tags = ["schön", "scho\u0308n", "schön", "schon", "schon", "Fußball", "FUSSBALL"]
    top = Top(write(tmp_path / "posts.jsonl", posts(*tags)))
    assert [row[:2] for row in top.rows] == [("schön", 3), ("FUSSBALL", 2), ("schon", 2)]
    top = Top(write(tmp_path / "posts.jsonl", posts(*["català"] * 3, *["catala"] * 2)))
    assert [row[:2] for row in top.rows] == [("català", 3), ("catala", 2)]


@pytest.mark.parametrize("options", [(), ("--window", "5m"), ("--sort", "decayed", "--window", "1h")])
def test_the_order_of_posts_does_not_matter(tmp_path, options):
    in_time = posts(*"abacabadabacaba")
    by_author = sorted(in_time, key=lambda post: (post["userId"], -post["timestamp"]))
    paths = write(tmp_path / "time.jsonl", in_time), write(tmp_path / "author.jsonl", by_author)
    assert Top(paths[0], *options).answer == Top(paths[1], *options).answer


def test_the_quick_count_gives_the_answer_of_a_replay(tmp_path):
    path = write(tmp_path / "posts.jsonl", posts(*"abacabadabacAba"))
    for scope in ((), ("--region", "in"), ("--region", "Global"), ("--lang", "et")):
        quick = Top(path, *scope).answer
        assert quick == Top(path, *scope, "--at", quick["computedAt"]).answer


def test_at_and_every_look_only_at_the_past(tmp_path):
    path = write(tmp_path / "posts.jsonl", posts(*"aaabbbbbbb"))
    assert Top(path, "--at", "2024-03-09 17:03:30", "--timezone", "Europe/Paris").rows == [
        ("a", 3, 2),
        ("b", 1, 1),
    ]
    lines = CliRunner().invoke(upswell, ["top", str(path), "--json", "--every", "5m"]).stdout.splitlines()
    assert [json.loads(line)["computedAt"][11:] for line in lines][-2:] == ["16:05:00Z", "16:10:00Z"]


@pytest.mark.parametrize("sort", ["count", "authors"])
def test_from_and_to_take_whole_days_of_the_zone(tmp_path, monkeypatch, sort):
    times = {"jan": "01-31T23:30", "first": "02-01T00:00", "last": "02-29T23:59", "mar": "03-01T00:00"}
    events = [{"postId": tag, "hashtags": [tag], "timestamp": f"2024-{time}Z"} for tag, time in times.items()]
    events += [{"postId": post, "kind": "edit", "hashtags": [f"{post}2"]} for post in ("jan", "last")]
    path = write(tmp_path / "posts.jsonl", events)

    def tags(*options):
        return [row[0] for row in Top(path, "--sort", sort, *options).rows]

    february = "--from", "2024-02-01", "--to", "2024-02-29"
    assert tags(*february) == ["first", "last2"]
    assert tags("--to", "2024-02-01 00:00") == ["first", "jan2"]
    assert tags("--from", "1 March 2024") == ["mar"]
    monkeypatch.setenv("UPSWELL_REPORT_ZONE", "Europe/Paris")
    assert tags(*february) == ["first", "jan2"]
    assert tags(*february, "--timezone", "UTC") == ["first", "last2"]


def test_the_table_is_aligned_and_safe_for_a_terminal(tmp_path):
    path = write(
        tmp_path / "a\x1b[2J.jsonl",
        [*posts("東京", "東京", "x\u202ey", "[b]old"), {"postId": 9, "lang": "?"}],
    )
    result = CliRunner().invoke(upswell, ["top", str(path)], color=True)
    assert result.stdout.splitlines()[1:] == [
        "Rank  Hashtag    Count  Authors",
        "   1  #東京          2        2",
        "   2  #[b]old        1        1",
        "   3  #x\\u202ey      1        1",
    ]
    assert "a\\x1b[2J.jsonl, line 5" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ("--at", "soon"),
        ("--from", "2024"),
        ("--from", "2024-03-01", "--to", "2024-02-01"),
        ("--every", "5"),
        ("--timezone", "Mars"),
        ("--encoding", "rot13"),
        ("--column", "x=y"),
        ("--date-format", "dmy"),
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UpswellError, match=options[0]):
        Top("posts.csv", *options)


def test_reads_a_pipe_and_loads_nothing_heavy():
    heavy = "{'numba', 'pandas', 'pydantic', 'pyspark', 'dateparser', 'selectolax', 'python_calamine'}"
    script = (
        f"import sys, upswell.cli as c; c.upswell(standalone_mode=False); print({heavy} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "top", "-", "--json"],
        input="date,text\n1 May 2024,#a\n",
        capture_output=True,
        text=True,
        check=True,
    )
    answer, loaded = done.stdout.splitlines()
    assert (json.loads(answer)["trending"][0]["hashtag"], loaded) == ("a", "set()")


def test_files_that_each_number_their_rows_are_all_counted(tmp_path):
    for name, tag in {"1-january": "a", "2-february": "b", "3-january-again": "a"}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,text,date\n1,#{tag},2024-01-01\n2,#{tag},2024-01-02\n")
    for sort in ("count", "authors"):
        result = CliRunner().invoke(upswell, ["top", str(tmp_path), "--json", "--sort", sort])
        assert [(row["hashtag"], row["count"]) for row in json.loads(result.stdout)["trending"]] == [
            ("a", 2),
            ("b", 2),
        ]
        assert "Left out 2 posts" in result.stderr
