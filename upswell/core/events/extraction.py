"""Hashtag extraction by regular expression, following twitter-text's rules in every script."""

import polars as pl

LETTER = r"\p{L}\p{M}"
# Joiners and punctuation that are part of a word in Persian, Hebrew, Japanese, Tibetan or Catalan.
JOINER = "_\u200c\u200d\ua67e\u05be\u05f3\u05f4\uff5e\u301c\u309b\u309c\u30a0\u30fb\u3003\u0f0b\u0f0c\u00b7"
WORD = rf"{LETTER}\p{{Nd}}{JOINER}"
# A variation selector is a mark, but it ends an emoji; after "#", it or U+20E3 makes the keycap emoji.
SELECTOR, KEYCAP = "\ufe0e\ufe0f", "\ufe0f\u20e3"

IN_URL = rf'[[!-~{WORD}]--["<>]]'
URL_WITH_SIGN = rf"(?:(?i-u:https?)://|[A-Za-z0-9]\.[A-Za-z]{{2,}}(?::[0-9]+)?/){IN_URL}*#{IN_URL}*"

# The engine has no look-around, so a run takes in what would disqualify it, and is judged afterwards.
RUN = rf"[[{WORD}&]--[{SELECTOR}]]?[#＃][{WORD}#＃]*(?:://)?"
TAG = rf"(?:[[{LETTER}]--[{KEYCAP}]]|[[{WORD}]--[{LETTER}]]+[{LETTER}])[{WORD}]*"


def extract_tags(texts: pl.Series) -> pl.DataFrame:
    """The `row` in `texts` and the `spelling` of each hashtag, in order."""
    runs = (
        texts.str.extract_all(f"{RUN}|{URL_WITH_SIGN}").to_frame("run").with_row_index("row").explode("run")
    )
    plain = runs["run"].str.contains(rf"^[#＃]{TAG}$")
    spellings = runs["run"].str.slice(1)
    # A run with more signs in it, such as ##tag, may still end in a hashtag.
    odd = (~plain).arg_true()
    odd = odd.filter(runs["run"].gather(odd).str.contains(rf"^.?[#＃](?:.*[#＃{SELECTOR}])?[#＃]"))
    if len(odd):
        last = runs["run"].gather(odd).str.extract(rf"[#＃{SELECTOR}][#＃]({TAG})$")
        spellings, plain = spellings.scatter(odd, last), plain.scatter(odd, last.is_not_null())
    return runs.select("row", spelling=spellings).filter(plain)
