import json

import polars as pl
import pytest
import yaml

from upswell.core.errors import UpswellError
from upswell.core.events.extraction import extract_tags
from upswell.core.events.parsing import parse_messages
from upswell.core.events.places import language_key, region_key
from upswell.core.events.tags import tag_key, tag_keys


def extracted(*texts):
    found = [[] for _ in texts]
    for row, spelling in extract_tags(pl.Series(texts)).rows():
        found[row].append(spelling)
    return found


def test_twitter_text_conformance(corpus):
    suites = yaml.safe_load((corpus / "twitter-text/extract.yml").read_text())["tests"]
    cases = [case for name, suite in suites.items() if name.startswith("hashtags") for case in suite]
    assert len(cases) == 76
    wanted = [
        [tag["hashtag"] if isinstance(tag, dict) else tag for tag in case["expected"]] for case in cases
    ]
    assert extracted(*(case["text"] for case in cases)) == wanted


@pytest.mark.parametrize("tag", ["महात्मा", "தமிழ்", "\u0dc1\u0dca\u200d\u0dbb\u0dd3"])
def test_a_tag_is_whole_in_every_script(tag):
    event = json.dumps({"postId": 1, "text": f"see #{tag}!"}).encode()
    assert parse_messages(pl.Series([event]), 0).uses["spelling"].to_list() == [tag]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("#\ufe0f\u20e3 #123 #a1", ["a1"]),
        ("#tea/#coffee", ["tea", "coffee"]),
        ("a#b &#x27; #c#d ##e", ["e"]),
        ("https://example.com/a/#b?c=#d www.example.org/#e #f", ["f"]),
        ("https://example.com/?q=#a HTTP://EXAMPLE.COM:80/#/b,#c example.com/a_(#b)", []),
        ("https://ja.wikipedia.org/wiki/日本/#歴史。#タグ", ["タグ"]),
        ("https://t.co/abc #a\nhttps://t.co/d\n#b", ["a", "b"]),
    ],
)
def test_extraction(text, tags):
    assert extracted(text) == [tags]


def test_keys_ignore_case_and_form_but_not_accents():
    same = [
        ["Fußball", "FUSSBALL"],
        ["schön", "SCHO\u0308N"],
        ["＃ｈａｓｈ", " #Hash "],
        ["ΟΔΟΣ", "οδος"],
        ["schon"],
        ["İzmir", "izmir", "İZMİR", "I\u0307zmir", "i\u0307zmir", "IZMIR"],
        ["ılık"],
    ]
    keys = [{tag_key(spelling) for spelling in group} for group in same]
    assert keys == [{"fussball"}, {"schön"}, {"hash"}, {"οδοσ"}, {"schon"}, {"izmir"}, {"ılık"}]
    spellings = [spelling for group in same for spelling in group]
    assert tag_keys(pl.Series(spellings)).to_list() == list(map(tag_key, spellings))


def test_places():
    assert [region_key(text) for text in (" IN / KA/", "Zürich", "", "GLOBAL")] == [
        "in/ka",
        "zürich",
        "global",
        "global",
    ]
    assert [language_key(text) for text in ("en-GB", "PT_br", "zh-Hant-TW")] == ["en", "pt", "zh"]
    with pytest.raises(UpswellError, match="region"):
        region_key("a\nb")
    with pytest.raises(UpswellError, match="lang"):
        language_key("")
