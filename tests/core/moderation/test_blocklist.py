import csv
import io

import pytest

from upswell.core.errors import UpswellError
from upswell.core.moderation import blocklist
from upswell.core.moderation.blocklist import read_blocks, write_blocks
from upswell.core.moderation.decisions import asked

AWKWARD = [
    asked("block", "=1+1", note="=SUM(A1)"),
    asked("block", "hashtag", note="'quoted', with; all \"sorts\""),
    asked("block", 'a,b;"c"', note="1/2"),
    asked("block", "two words"),
    asked("block", "שלום", note="@someone"),
]


def test_an_export_imports_unchanged():
    assert read_blocks(write_blocks(AWKWARD)) == AWKWARD
    assert read_blocks(write_blocks([])) == []


def test_no_exported_cell_is_a_formula():
    rows = csv.reader(io.StringIO(write_blocks(AWKWARD).decode("utf-8-sig")))
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize(
    "text",
    [
        "BadTag\ncatalà",
        "\ufeff#BadTag \r\n\r\n  #català\r\n",
        "BadTag\rcatalà\r",
        "# Our list\n#\nBadTag,\ncatalà,\n",
        '"BadTag"\n"català"\n',
        "Blocked tags\nBadTag\ncatalà\n",
        "Keyword:\nBadTag\ncatalà\n",
        "Tag\nBadTag\ncatalà\n",
        "\nHashtag;Note\r\nBadTag;\r\n;\r\ncatalà\r\n",
        "id\ttag\n1\t#BadTag\n2\tcatalà\n",
        "hashtag, note\nBadTag, \ncatalà,,\n",
    ],
)
def test_files_as_people_save_them(text):
    assert read_blocks(text.encode()) == [asked("block", "BadTag"), asked("block", "català")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("català".encode("cp1252"), "not UTF-8"),
        ("BadTag".encode("utf-16"), "not UTF-8"),
        (b"a\nb, c, d\n", "Line 2 is not one tag"),
        (b"#a #b\n", "Line 1 is not one tag"),
        (b"tag,note\n#a #b,x\n", "Line 2 is not one tag"),
        (b'tag,note\n"a, b",x\n', "Line 2 is not one tag"),
        (b"Our list\n#a\n#b\n", "Line 1 looks like a heading"),
        (b'["a"]', "Line 1 is not one tag"),
        (b'{"hashtag":"a","tag"}', "Line 1 is not one tag"),
        (b"hashtag,note\na,b\n,orphan\n", "Line 3: tag: is empty"),
        (b"hashtag\na,b\n", "Line 2 .* more columns"),
        (b'hashtag,note\na,"open\nb,c\n', "not valid CSV"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(data, message):
    with pytest.raises(UpswellError, match=message):
        read_blocks(data)


def test_no_column_is_dropped_in_silence():
    table = b"Hashtags,Reason,Added by,Notes\nBadTag,Slur,us,Seen twice\n"
    assert read_blocks(table) == [asked("block", "BadTag", note="Slur; Seen twice")]
    assert blocklist.unread_columns(table) == ["Added by"]


def test_a_list_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(blocklist, "MAX_BLOCKS", 2)
    with pytest.raises(UpswellError, match="more than 2 tags"):
        read_blocks(b"a\nb\nc\n")
