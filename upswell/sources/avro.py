"""Avro to Arrow columns with ruhvro, or record by record with fastavro where ruhvro lacks a type.

ruhvro takes no bytes, no union of several types and no record that holds itself.
"""

import io
import json
from typing import Any

import fastavro
import msgspec
import polars as pl
import pyarrow as pa
import pyruhvro
from fastavro.schema import SchemaParseException, UnknownType

from upswell.sources.codec import Undecodable

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "string")


class AvroCodec:
    def __init__(self, schema: str, referenced: list[str]) -> None:
        self._named: dict[str, Any] = {}
        try:
            for text in (*referenced, schema):
                self._schema = fastavro.parse_schema(json.loads(text), self._named)
        except (SchemaParseException, UnknownType, ValueError) as error:
            raise Undecodable(f"its schema is not valid Avro: {error}") from None
        self._types = 0
        try:
            plain = self._plain(self._schema, ())
            self._columnar = json.dumps(plain) if isinstance(plain, dict) and plain.get("fields") else ""
        except NotImplementedError:
            self._columnar = ""

    def columns(self, payloads: pl.Series) -> pa.RecordBatch | None:
        if not self._columnar:
            return None
        try:
            columns = pyruhvro.deserialize_array(payloads.to_list(), self._columnar)
            columns.validate(full=True)  # ruhvro doesn't check that text is UTF-8
        except ValueError:
            return None
        return columns

    def one(self, payload: bytes) -> bytes:
        try:
            return msgspec.json.encode(fastavro.schemaless_reader(io.BytesIO(payload), self._schema, None))
        except (EOFError, ValueError, LookupError, ArithmeticError, MemoryError, RecursionError, TypeError):
            raise Undecodable("does not fit its Avro schema") from None

    def _plain(self, schema: Any, inside: tuple[str, ...]) -> Any:
        """The same encoding in the types that ruhvro has. A time stays the number that it is written as."""
        if isinstance(schema, list):
            if len(schema) != 2 or "null" not in schema:
                raise NotImplementedError
            return [self._plain(one, inside) for one in schema]
        if isinstance(schema, str):
            if schema not in PRIMITIVES and (schema in inside or schema not in self._named):
                raise NotImplementedError
            return schema if schema in PRIMITIVES else self._plain(self._named[schema], inside)
        self._types += 1
        own = {"type": schema["type"], "name": f"T{self._types}"}
        match schema["type"]:
            case "record" if schema["fields"]:
                inside = (*inside, schema["name"])
                return own | {
                    "fields": [
                        {"name": one["name"], "type": self._plain(one["type"], inside)}
                        for one in schema["fields"]
                    ]
                }
            case "enum":
                return own | {"symbols": schema["symbols"]}
            case "array" | "map" as kind:
                inner = "items" if kind == "array" else "values"
                return {"type": kind, inner: self._plain(schema[inner], inside)}
            case "int" if schema.get("logicalType") == "date":
                return {"type": "int", "logicalType": "date"}
        return self._plain(schema["type"], inside)
