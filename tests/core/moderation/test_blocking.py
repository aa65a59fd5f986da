import pytest

from upswell.core.events.tags import tag_hash
from upswell.core.moderation.blocking import shows_blocked

SRI = "\u0dc1\u0dca\u200d\u0dbb\u0dd3"
BLOCKED = set(map(tag_hash, ["BadTag", "c++", "bad phrase", SRI, "महात्मा"]))


@pytest.mark.parametrize(
    ("name", "as_tag", "as_search"),
    [
        ("BADTAG", True, True),
        ("Bad\u200dTag", True, True),
        ("bad\u00adtag\ufe0f", True, True),
        (SRI, True, True),
        ("bad phrase", True, True),
        ("is #BadTag, true?", False, True),
        ("news/bad\u200btag", False, True),
        ("learn c++ now", False, True),
        ("(महात्मा)", False, True),
        ("BadTags", False, False),
        ("not_badtag", False, False),
        ("bädtag", False, False),
        ("\u200d", False, False),
    ],
)
def test_a_block_covers_what_would_show_its_tag(name, as_tag, as_search):
    assert shows_blocked(["good", name], BLOCKED) == [False, as_tag]
    assert shows_blocked([name, "good"], BLOCKED, searches=True) == [as_search, False]
