"""The small exports in the corpus, each with its right result."""

import pytest

from tests.support.files import Top

TRENDING = "--sort", "trending", "--window", "1h"
CASES = {
    "tweets.js": {"picnic": 2, "rain": 1},
    "retweet-cut.jsonl": {"early": 3, "late": 3},
    "edited.jsonl": {"garden": 1},
    "outbox.json": {"cats": 2},
    "misskey.json": {"open": 1},
    "bsky-feed.json": {"birds": 1},
    "nostr.jsonl": {"zap": 2},
    "zeeschuimer-tiktok.ndjson": {"dance": 2},
    "stackexchange.csv": {"python": 2, "numpy": 1, "pandas": 1, "sql": 1},
    "twint.csv": {"mars": 1},
    "dotted-time.csv": {"delay": 2, "gate": 1},
    "html-colour.csv": {"spring": 2},
    "row-per-tag.csv": {"wind": 3, "fog": 1, "rain": 1, "sun": 1},
    "sheet.xlsx": {"tea": 2},
    "turkish.jsonl": {"izmir": 3},
}
TIMES = {"twint.csv": "2021-04-17T05:46:56Z", "dotted-time.csv": "2015-02-24", "row-per-tag.csv": "20"}


@pytest.mark.parametrize("name", CASES)
def test_counts_and_times(corpus, name):
    top = Top(corpus / "cases" / name)
    assert {tag: count for tag, count, _ in top.rows} == CASES[name]
    assert top.answer["from"].startswith(TIMES.get(name, "2024-05-01"))
    assert "bad row" not in top.warnings


def test_a_scraped_author_is_one_author(corpus):
    assert Top(corpus / "cases/zeeschuimer-tiktok.ndjson").rows == [("dance", 2, 1)]


def test_a_range_of_days(corpus):
    assert Top(corpus / "cases/range.jsonl", "--from", "2024-02-01", "--to", "2024-02-29").rows == [
        ("feb", 2, 2)
    ]


def test_bots_make_no_trend(corpus):
    assert Top(corpus / "cases/bots.jsonl", *TRENDING).rows == []


def test_stuffed_posts_do_not_lead(corpus):
    assert Top(corpus / "cases/stuffed.jsonl", *TRENDING).rows[0][0] == "storm"
