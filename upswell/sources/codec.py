"""What the decoders of Avro and Protobuf have in common."""

from typing import Protocol

import polars as pl
import pyarrow as pa


class Undecodable(Exception):
    """No later attempt can do better. Its message holds nothing of the record."""


class Codec(Protocol):
    """Decodes the payloads of one schema."""

    def columns(self, payloads: pl.Series) -> pa.RecordBatch | None:
        """None where the columnar decoder can't take the schema, or one of the payloads."""

    def one(self, payload: bytes) -> bytes:
        """As JSON. Raises `Undecodable`."""
