"""XXH3-64, the only hash that is stored. It is a published function, so no library upgrade can change it."""

import polars as pl
import polars_hash


def hashed(text: pl.Expr) -> pl.Expr:
    return polars_hash.NonCryptographicHashingNameSpace(text).xxh3_64()


def hash_texts(texts: list[str]) -> list[int]:
    return pl.DataFrame({"text": texts}, {"text": pl.String}).select(hashed(pl.col("text")))["text"].to_list()


def hash_text(text: str) -> int:
    return hash_texts([text])[0]
