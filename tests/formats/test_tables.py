from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from tests.support.files import Top, write
from upswell.core.errors import UpswellError
from upswell.formats import files, ids

CLEAN = """id,created_at,user_id,text
1,2024-03-15T09:00:00Z,ann,"#Café, #tea"
2,2024-03-15T10:00:00Z,bob,more #café
3,2024-03-16T21:30:00Z,ann,#Café again
"""
ROWS = [("Café", 3, 2), ("tea", 1, 1)]
SPAN = ("2024-03-15T09:00:00Z", "2024-03-16T21:30:00Z")


def span(top):
    return top.answer["from"], top.answer["computedAt"]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Posts, March 2024\nText\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "multi-line text": CLEAN.replace(", #tea", '\n\n""x"",\n#tea'),
    "other names": CLEAN.replace("id,created_at,user_id,text", "Tweet ID,DATE,Author,Content"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("again\n", "again,,\n"),
    "short rows": CLEAN.replace(",text", ",text,notes"),
    "no last line end": CLEAN.strip(),
    "joined files": CLEAN + CLEAN,
    "footer": CLEAN + "Total: 3\n",
    "wide digits": CLEAN.replace("2024", "２０２４"),
    "odd optional cells": CLEAN.replace("\n", ",n/a,日本語\n").replace(
        "text,n/a,日本語", "text,user_weight,lang"
    ),
    "float ids": CLEAN + "1.0,2024-03-15T09:00:00Z,ann,#tea\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    top = Top(write(tmp_path / "posts.csv", content))
    assert (top.rows, span(top)) == (ROWS, SPAN)
    assert "bad row" not in top.warnings


def test_cells_of_tags(tmp_path):
    cells = [
        "#a #b",
        "a,b",
        "a; b",
        "#a#b",
        "['a', 'b']",
        '["\\u0061","b"]',
        "[u'a', u'b']",
        'c("a", "b")',
        "{a,b}",
        "<a><b>",
        "|a|b|",
        "a\nb",
        "a\tb",
        '<a href="/a">#a</a>&nbsp;<a href="/b">#b</a>',
        "[a, b]",
        "‘a’, ‘b’",
    ]
    cells += ["[{'text': 'a', 'indices': [1, 2]}, {'text': 'b', 'indices': [4, 6]}]"]
    pl.DataFrame({"Tags": [*cells, "[]", "NA", ""]}).write_csv(tmp_path / "posts.csv")
    assert Top(tmp_path / "posts.csv").rows == [("a", len(cells), len(cells)), ("b", len(cells), len(cells))]


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ("2024-03-16 21:30", ()),
        ("16/03/2024 21:30", ()),
        ("3/16/24 9:30 PM", ()),
        ("16.03.2024 21:30:00", ()),
        ("2024/3/16 21:30", ()),
        ("Sat Mar 16 21:30:00 +0000 2024", ("--timezone", "Asia/Tokyo")),
        ("Sat, 16 Mar 2024 22:30:00 +0100", ()),
        ("March 16th, 2024 at 9:30pm", ()),
        ("16-Mar-24 21:30", ()),
        ("16-03-2024 21.30", ()),
        ("16.3.2024 klo 21.30.00", ()),
        ("Samstag, 16. März 2024 um 21:30 Uhr", ()),
        ("16 mars 2024 à 21h30", ()),
        ("16 de marzo de 2024 9:30 p. m.", ()),
        ("16 марта 2024 г. 21:30", ()),
        ("16 Mart 2024 21:30", ()),
        ("2024年3月16日 21時30分", ()),
        ("2024/3/16 下午 09:30:00", ()),
        ("2024. 3. 16. 오후 9:30:00", ()),
        ("2024-03-16 22:30:00 CET", ()),
        ("Sat Mar 16 14:30:00 PDT 2024", ()),
        ("2024-03-17 03:00:00 IST", ("--timezone", "Asia/Kolkata")),
        ("Sat Mar 16 2024 22:30:00 GMT+0100 (Central European Standard Time)", ()),
        ("16/03/2024 23:30 GMT+2", ()),
        ("20240316213000", ()),
        ("45367.8958333", ()),
        ("1710624600", ("--timezone", "Asia/Tokyo")),
        ("2024-03-17 03:00", ("--timezone", "Asia/Kolkata")),
        ("16|03|24 22h30", ("--date-format", "%d|%m|%y %Hh%M", "--timezone", "Europe/Paris")),
    ],
)
def test_forms_of_one_time(tmp_path, written, options):
    top = Top(write(tmp_path / "posts.csv", f'date,text\n"{written}",#a\n'), *options)
    assert top.answer["from"] == SPAN[1]


@pytest.mark.parametrize("written", ["2024-03-17 03:00:00 IST", "16 März 2024 21-30", "March 2024"])
def test_a_time_that_is_unclear_is_not_guessed(tmp_path, written):
    with pytest.raises(UpswellError, match="1 row failed on timestamp"):
        Top(write(tmp_path / "posts.csv", f'date,text\n"{written}",#a\n'))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["new york, c#", "new york"], ()),
        (["#new york", "c#; new york"], ()),
        (["<new york><c#>", "<new york>"], ()),
        (["['new york', 'c#']", "['new york']"], ()),
        (['{"new york",c#}', '{"new york"}'], ()),
        (["new york / c#", "new york"], ()),
        (["new york/c#", "new york"], ("--tag-separator", "/")),
    ],
)
def test_a_tag_may_hold_spaces_where_something_else_separates(tmp_path, cells, options):
    pl.DataFrame({"tags": cells}).write_csv(tmp_path / "posts.csv")
    assert Top(tmp_path / "posts.csv", *options).rows == [("new york", 2, 2), ("c#", 1, 1)]


def test_tags_in_numbered_columns(tmp_path):
    path = write(tmp_path / "posts.csv", "id,hashtags/0,hashtags/1\n7,a,b\n8,a,\n9,,\n")
    assert Top(path).rows == [("a", 2, 2), ("b", 1, 1)]


@pytest.mark.parametrize("block_bytes", [45, files.BLOCK_BYTES])
def test_a_row_for_each_tag_in_any_order(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    content = "post_id,tag\n7,rain\n7,wind\n8,wind\n9,fog\n8,Wind\n,fog\n" + "9,wind\n" * 9 + "8,sun\n"
    path = write(tmp_path / "posts.csv", content)
    assert Top(path, path).rows == [("wind", 3, 3), ("fog", 2, 2), ("rain", 1, 1), ("sun", 1, 1)]


def test_a_row_for_each_tag_keeps_its_spaces(tmp_path):
    path = write(tmp_path / "posts.csv", "post_id,tag\n7,new york\n7,rain\n8,new york\n")
    assert Top(path).rows == [("new york", 2, 2), ("rain", 1, 1)]


def test_html_counts_as_its_reader_sees_it(tmp_path):
    texts = [
        '<p style="color:#ec155a">It&#x27;s <a href="/t#x">#<span>café</span></a></p><p>next</p>',
        "one<br>#caf&eacute;<style>p { color: #abc }</style>",
        "I <3 #café, and a < b > c",
    ]
    pl.DataFrame({"content": texts}).write_csv(tmp_path / "posts.csv")
    events = write(tmp_path / "posts.jsonl", [{"postId": text, "text": text} for text in texts])
    assert Top(tmp_path / "posts.csv").rows == Top(events).rows == [("café", 3, 3)]


def test_a_column_of_offsets_places_local_times(tmp_path):
    content = "created_at,timezone,tweet\n2024-03-16 23:30:00 Jerusalem Standard Time,+0200,#a\n"
    assert Top(write(tmp_path / "posts.csv", content)).answer["from"] == SPAN[1]


def test_flags_and_reposts_in_a_table(tmp_path):
    content = "text,is_retweet,is_private\n#a,FALSE,0\n#a,TRUE,0\nRT @ann: #a #cu…,,\n#secret,FALSE,1\n"
    path = write(tmp_path / "posts.csv", content)
    assert (Top(path).rows, Top(path, "--no-reposts").rows) == ([("a", 3, 3)], [("a", 1, 1)])


def test_a_workbook_gives_its_visible_sheets_of_posts(tmp_path):
    header = ["Tweet ID", "Date", "Time", "Author", "Text"]
    first, last = (datetime.fromisoformat(time.rstrip("Z")) for time in SPAN)
    sheets = {
        "Summary": [["Hashtag", "Count"], ["tea", 1]],
        "Friday": [
            ["Posts"],
            [],
            header,
            [570306133677760513, first.date(), first.time(), "ann", "#Café,\n#tea"],
            [570306133677760514, first.date(), first.time(), "bob", "more #café"],
            [5, "soon", None, "bob", "#tea"],
        ],
        "Saturday": [header, [3, last, None, "ann", "#Café again"]],
        "Hidden": [header, [4, last, None, "ann", "#secret"]],
    }
    with xlsxwriter.Workbook(tmp_path / "posts.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
        sheet.hide()
    top = Top(tmp_path)
    assert (top.rows, span(top)) == (ROWS, SPAN)
    assert "posts.xlsx, sheet Friday, row 6: timestamp" in top.warnings


def test_date_and_time_in_two_columns(tmp_path):
    assert (
        Top(write(tmp_path / "posts.csv", "Date,Time,Tweet\n2024-03-16,21:30:00,#a\n")).answer["from"]
        == SPAN[1]
    )


def test_a_post_with_no_time_among_others_is_pointed_out(tmp_path):
    top = Top(write(tmp_path / "posts.csv", CLEAN + "4,,NA,#tea\n5,NaT,NA,#tea\n"))
    assert top.rows == [("Café", 3, 2), ("tea", 3, 3)]
    assert "some posts have no time" in top.warnings


def test_a_date_in_either_order_needs_the_option(tmp_path):
    path = write(tmp_path / "posts.csv", "date,text\n01/01/2024,#a\n03/04/2024,#a\n")
    with pytest.raises(UpswellError, match=r'line 3: "03/04/2024".*--date-format day-first'):
        Top(path)
    assert span(Top(path, "--date-format", "day-first"))[1] == "2024-04-03T00:00:00Z"
    assert span(Top(path, "--date-format", "%m/%d/%Y"))[1] == "2024-03-04T00:00:00Z"


def test_options_name_columns_and_the_encoding(tmp_path):
    path = write(tmp_path / "posts.csv", CLEAN.replace("text", "Beitrag").encode("cp1252"))
    with pytest.raises(UpswellError, match=r"Beitrag.*--column text=NAME"):
        Top(path)
    with pytest.raises(UpswellError, match="no column is named Wer"):
        Top(path, "--column", "text=Beitrag", "--column", "user=Wer")
    assert Top(path, "--column", "text=beitrag", "--encoding", "cp1252").rows == ROWS


@pytest.mark.parametrize("block_bytes", [37, files.BLOCK_BYTES])
def test_bad_rows_are_reported_by_line_and_spare_the_rest(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    content = (
        b'Title\ndate,text\n2024-01-01,"one\n\ntwo #a"\n\nsoon,#b\n2024-01-01,#b, and more\n'
        b'2024-01-01,#b\xe9\n2024-01-01,#a\n2024-01-01,"#b\n2024-01-02,#a\n'
    )
    top = Top(write(tmp_path / "posts.csv", content))
    assert top.rows == [("a", 3, 3)]
    for report in (
        "line 7: timestamp",
        "line 8: row: has 3 cells",
        "line 9: event: not valid UTF-8",
        "line 11: row: a quote",
    ):
        assert f"posts.csv, {report}" in top.warnings
    assert "--encoding" in top.warnings
    assert "4 bad rows" in top.warnings


@pytest.mark.parametrize("rounded", ["5.70306E+17", '"5,70306E+17"', "570306133677760000", ""])
def test_rounded_ids_merge_no_posts_and_a_second_load_doubles_none(tmp_path, rounded):
    content = f"tweet_id,text\n{rounded},#a one\n{rounded},#a two\n{rounded},#a two\n"
    paths = write(tmp_path / "one.csv", content), write(tmp_path / "again.csv", content)
    assert Top(*paths).rows == [("a", 3, 3)]


@pytest.mark.parametrize("remembered", [3, ids.MAX_REMEMBERED])
def test_identical_rows_are_numbered_across_blocks(tmp_path, monkeypatch, remembered):
    monkeypatch.setattr(files, "BLOCK_BYTES", 50)
    monkeypatch.setattr(ids, "MAX_REMEMBERED", remembered)
    path = write(tmp_path / "posts.jsonl", [{"hashtags": ["a"]}, {"hashtags": ["b"]}] * 6)
    assert Top(path, path).rows == [("a", 6, 6), ("b", 6, 6)]


def test_private_statuses_in_a_table_are_left_out(tmp_path):
    path = write(
        tmp_path / "toots.csv", "id,visibility,tags\n1,public,a\n2,unlisted,b\n3,private,b\n4,direct,b\n"
    )
    assert Top(path).rows == [("a", 1, 1)]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_parquet_with_typed_columns(tmp_path, zone):
    times = pl.Series(
        [datetime.fromisoformat(time) for time in (SPAN[0], SPAN[0], SPAN[1])]
    ).dt.cast_time_unit("ns")
    columns = {
        "id": [2**62, 2**62 + 1, 2**62 + 2],
        "created_at": times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None),
        "user": [{"id": 1, "followers": 5}, {"id": 2, "followers": 5}, {"id": 1, "followers": 6}],
        "hashtags": [["Café", "tea"], ["café"], ["Café"]],
        "picture": [b"\xff", None, None],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "posts.parquet")
    top = Top(tmp_path / "posts.parquet")
    assert (top.rows, span(top)) == (ROWS, SPAN)
