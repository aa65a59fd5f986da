"""Splitting of a cell of tags, by regular expressions over the whole column.

Spaces separate tags only where nothing else does, so `new york, rain` is two tags, and `sun rain` too.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from upswell.core.events.strings import as_arrow
from upswell.formats.cells.text import plain_text

MARK = "\x1f"
SEPARATORS = ",;|，、；،<>\t\n\u2028"
SEPARATED = rf"[^\s{SEPARATORS}]\s*[{SEPARATORS}][\s{SEPARATORS}]*[^\s{SEPARATORS}]|^\s*<[^<>]+>\s*$|\S / \S"
# Lists as JSON, Python, R and PostgreSQL write them.
LIST = r"^\s*(?:c\(|[\[({]).*[\])}]\s*$"
BRACKETS = r"^\s*(?:c\(|[\[({])|[\])}]\s*$"
NO_TAGS = r"^\s*(?:character\(0\)|list\(\)|set\(\))\s*$"
QUOTED = r"""u?'(?:[^'\\]|\\.)*'|u?"(?:[^"\\]|\\.)*"|[‘“][^’”]*[’”]"""
QUOTED_ITEM = rf"{QUOTED}|[^\s,;]+"
NAME = r"""['"](?:text|tag|name|title|hashtagName|hashtag_name)['"]\s*:\s*u?(?:'([^']*)'|"([^"]*)")"""
OBJECT = r"""\{\s*u?['"][\w$@]+['"]\s*:"""
TRIMMED = rf"[^\s{MARK}](?:[^{MARK}]*[^\s{MARK}])?"


def are_separated(cells: pl.Series) -> bool:
    """Whether a column has another separator than the space, so that its tags may hold spaces."""
    return cells.filter(cells.str.contains_any([*SEPARATORS, "/"])).str.contains(SEPARATED).any()


def split_tags(cells: pl.Series, separated: bool | None = None, separator: str = "") -> pl.Series:
    """`#a #b`, `a,b`, `<a><b>`, `['a', 'b']` and `[{"tag": "a"}, {"tag": "b"}]` are all a and b.

    `separated` is `are_separated` of the whole column; without it, each cell is judged alone.
    """
    if separator:
        return cells.str.replace_all(separator, MARK, literal=True).str.extract_all(TRIMMED)
    for plain in "," if separated else " ,":  # a plain split takes a third of the time
        if cells.str.contains(rf"^#?\w+(?:{plain}#?\w+)*$").all():
            return cells.str.split(plain)
    cells = cells.str.replace(NO_TAGS, "")
    # In a cell of tags, <br> alone is the tag br.
    if len(rows := cells.str.contains(r"</[A-Za-z]").arg_true()):
        cells = cells.scatter(rows, plain_text(cells.gather(rows)))
    if len(rows := cells.str.contains(r"\\[uxU]").arg_true()):
        cells = cells.scatter(rows, [_unescaped(cell) for cell in cells.gather(rows)])
    cell = pl.first()
    inside = (
        pl.when(cell.str.contains(f"(?s){LIST}")).then(cell.str.replace_all(BRACKETS, "")).otherwise(cell)
    )
    cells = cells.to_frame().select(inside).to_series()
    quoted = cells.str.contains(rf"^\s*(?:{QUOTED})\s*(?:[,;\s]|$)|{OBJECT}|,\s*(?:{QUOTED})\s*$")
    spaced = cell.str.contains(SEPARATED) if separated is None else pl.lit(separated)
    # A sign opens a tag, except at the end of a word in a cell such as `c#, java`.
    signed = (
        pl.when(cell.str.contains(r"^\s*[#＃]")).then(cell.str.replace_all("[#＃]", MARK)).otherwise(cell)
    )
    marked = signed.str.replace_all(rf"[{SEPARATORS}]| / |\s[#＃]", MARK)
    marked = pl.when(spaced).then(marked).otherwise(marked.str.replace_all(r"\s", MARK))
    split = cells.to_frame().select(marked).to_series()
    if len(rows := quoted.arg_true()):
        split = split.scatter(rows, _unquoted(cells.gather(rows)))
    return split.str.extract_all(TRIMMED)


def tag_items(
    cells: pl.Series, rows: np.ndarray, items: pl.Series, separator: str = ""
) -> list[tuple[np.ndarray, pl.Series]]:
    """Pairs of rows and tags: from cells, which are split, and from the items of lists, which are not."""
    if len(objects := (items.str.starts_with('{"') | (items == "{}")).arg_true()):
        listed = items.gather(objects)
        # ActivityPub lists mentions and emoji among the tags.
        others = listed.str.contains(r'"type":"(?:Mention|Emoji|Link)"')
        names = listed.str.extract(NAME, 2).scatter(others.arg_true(), None)
        if names.str.contains("\\", literal=True).any():
            names = ('"' + names + '"').str.json_path_match("$")
        items = items.clone().scatter(objects, names)
    if not (filled := (items != "").fill_null(False)).all():
        rows, items = rows[filled.to_numpy()], items.filter(filled)
    if cells.null_count() == len(cells):
        return [(rows, items)]
    split = (
        split_tags(cells, separator=separator).to_frame("tag").with_row_index().explode("tag").drop_nulls()
    )
    return [(rows, items), (split["index"].to_numpy().astype(np.int64), split["tag"])]


def tag_lists(rows: np.ndarray, tags: pl.Series, size: int) -> pl.Series:
    """A list for each of `size` rows, from tags in the order of their rows."""
    offsets = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=size))]).astype(np.int64)
    return pl.Series(pa.LargeListArray.from_arrays(pl.Series(offsets).to_arrow(), as_arrow(tags)))


def _unquoted(cells: pl.Series) -> pl.Series:
    cell, item = pl.first(), pl.element()
    names = cell.str.extract_all(NAME).list.eval(item.str.replace(NAME, "$1$2"))
    items = cell.str.extract_all(QUOTED_ITEM).list.eval(
        item.filter(~item.is_in(["None", "null", "NULL", "NA", "nan"]))
        .str.replace(r"""(?s)^u?['"‘“](.*)['"’”]$""", "$1")
        .str.replace_all(r"\\(.)", "$1")
    )
    tags = pl.when(cell.str.contains(OBJECT)).then(names).otherwise(items)
    return cells.to_frame().select(tags.list.join(MARK)).to_series()


def _unescaped(cell: str) -> str:
    try:
        text = cell.encode("ascii", "backslashreplace").decode("unicode_escape")
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return cell
