"""Normalisation of text and language cells: HTML becomes what a reader sees, and a language one code."""

import polars as pl

# A tag of HTML, or a character reference inside a hashtag. `<3` and `a < b > c` are neither.
HTML = (
    r"(?i-u:</[a-z][a-z0-9]*>|<(?:p|br|hr)\s*/?>|<[a-z][a-z0-9]*\s+[a-z-]+\s*=)"
    r"|(?:#|&#35;|&num;)\w*&(?:#x?[0-9a-fA-F]+|[A-Za-z]+(?:acute|grave|uml|circ|tilde|cedil|ring|slash|lig));"
)
RETWEET = r"^RT @\w+:"
BLOCKS = "p, br, div, li, tr, td, th, blockquote, pre, hr, img, h1, h2, h3, h4, h5, h6"
# Codes that ISO 639 withdrew in 1989, and that X and Java still write.
OLD_CODES = {"in": "id", "iw": "he", "ji": "yi"}


def are_html(texts: pl.Series) -> pl.Series:
    return texts.str.contains(HTML)


def plain_text(texts: pl.Series) -> pl.Series:
    if texts.null_count() == len(texts) or not len(rows := are_html(texts).arg_true()):
        return texts
    from selectolax.lexbor import LexborHTMLParser

    def shown(html: str) -> str:
        page = LexborHTMLParser(html)
        page.strip_tags(["script", "style"])
        for block in page.css(BLOCKS):
            block.insert_before(" ")
            block.insert_after(" ")
        return page.text().strip()

    distinct = texts.gather(rows).unique()
    plain = texts.gather(rows).replace_strict(distinct, pl.Series([shown(html) for html in distinct]))
    return texts.clone().scatter(rows, plain)


def languages(cells: pl.Series) -> pl.Series:
    """The first code of `en, fr` or `['en']`. A cell with none is no reason to lose a post."""
    if cells.null_count() == len(cells):
        return cells
    distinct = cells.unique()
    codes = distinct.str.extract(r"^\W*([A-Za-z]{1,16})(?:$|\P{L})").replace(OLD_CODES)
    return cells if codes.equals(distinct) else cells.replace(distinct, codes)


def uncut(texts: pl.Series) -> pl.Series:
    """Drops the piece of a tag with which a retweet that was cut short ends."""
    if not len(rows := texts.str.ends_with("…").arg_true()):
        return texts
    return texts.clone().scatter(rows, texts.gather(rows).str.replace(rf"(?s)({RETWEET}.*)[#＃]\w*…$", "$1"))
