"""Decodes records in Confluent's wire format to JSON, each by the schema that it was written with.

So a schema may change at any record. A record that can never be decoded gets a reason. Whatever might work
later, such as a registry that is away or refuses the login, raises `Unavailable` instead.
"""

import io
import struct
from collections.abc import Callable
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

import numpy as np
import polars as pl
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationError

from upswell.core.errors import Unavailable, UpswellError
from upswell.core.events.decoding import Faults
from upswell.core.events.strings import nulls
from upswell.settings import Settings
from upswell.sources.codec import Codec, Undecodable

NO_SUCH_SCHEMA = (40400, 40403)
# One bad record sends this many through the slower decoder.
CHUNK = 5_000
T = TypeVar("T")


class Registry:
    def __init__(self, settings: Settings) -> None:
        url, self._format = settings.source_schema_registry.get_secret_value(), settings.source_format
        if not url.startswith(("http://", "https://")):
            raise UpswellError(
                f"Bad setting source_schema_registry: {self._format} needs the registry's URL."
            )
        self._host = urlsplit(url.split(",")[0]).netloc.rpartition("@")[2]
        self._client = SchemaRegistryClient({"url": url, "timeout": 5, "max.retries": 0})
        self._codecs: dict[bytes, Codec] = {}

    def decode(self, values: pl.Series, faults: Faults) -> pl.Series:
        """JSON for each value that is not null, or a fault."""
        decoded = nulls(len(values), pl.Binary)
        framed = values.bin.starts_with(b"\0") | values.bin.starts_with(b"\1")
        unframed = f"record: not {self._format} in the registry's wire format; check source_format"
        faults.add((~framed).arg_true().to_numpy(), unframed)
        rows = framed.arg_true().to_numpy()
        while len(rows):
            stream, schema_id = io.BytesIO(values[int(rows[0])]), SchemaId(self._format.upper())
            try:
                header = stream.getvalue()[: schema_id.from_bytes(stream).tell()]
            except (SerializationError, EOFError, ValueError, struct.error):
                faults.add(rows[:1], unframed)
                rows = rows[1:]
                continue
            alike = values.gather(rows).bin.starts_with(header).to_numpy()
            these, rows = rows[alike], rows[~alike]
            try:
                codec = self._codecs.get(header) or self._codecs.setdefault(header, self._codec(schema_id))
            except Undecodable as error:
                faults.add(these, f"record: {error}")
                continue
            chunks = np.array_split(these, -(-len(these) // CHUNK))
            texts = (
                _as_json(codec, values.gather(some).bin.slice(len(header)), some, faults) for some in chunks
            )
            decoded = decoded.scatter(these, pl.concat(texts))
        return decoded

    def _codec(self, schema_id: SchemaId) -> Codec:
        form = "serialized" if self._format == "protobuf" else None
        name = schema_id.id if schema_id.guid is None else schema_id.guid
        if schema_id.id is None:
            schema = self._ask(lambda: self._client.get_schema_by_guid(str(name), form), name)
        else:
            schema = self._ask(lambda: self._client.get_schema(int(name or 0), fmt=form), name)
        if (found := (schema.schema_type or "AVRO").lower()) != self._format:
            raise Undecodable(f"its schema {name} is {found}, and source_format is {self._format}")
        referenced = self._referenced(schema, form, {})
        if self._format == "avro":
            from upswell.sources.avro import AvroCodec

            return AvroCodec(schema.schema_str or "", list(referenced.values()))
        from upswell.sources.protobuf import ProtobufCodec

        return ProtobufCodec(schema.schema_str or "", referenced, schema_id.message_indexes or [0])

    def _referenced(self, schema: Schema, form: str | None, found: dict[str, str]) -> dict[str, str]:
        """Name → text of the schemas that this one needs, each after those that it needs itself."""
        for reference in schema.references or []:
            if (name := reference.name or "") not in found:
                place = reference.subject or "", reference.version or 1
                inner = self._ask(partial(self._client.get_version, *place, True, form), name).schema
                self._referenced(inner, form, found)[name] = inner.schema_str or ""
        return found

    def _ask(self, call: Callable[[], T], name: object) -> T:
        try:
            return call()
        except SchemaRegistryError as error:
            if error.error_code in NO_SUCH_SCHEMA:
                raise Undecodable(f"the registry has no schema {name}") from None
            cause = f"HTTP {error.http_status_code}, {error.error_message[:200]}"
        except Exception as error:  # the client passes on whatever its HTTP library raises
            cause = str(error) or type(error).__name__
        raise Unavailable(f"The schema registry at {self._host} failed: {cause}")


def _as_json(codec: Codec, payloads: pl.Series, rows: np.ndarray, faults: Faults) -> pl.Series:
    if (columns := codec.columns(payloads)) is not None:
        return pl.DataFrame(columns).to_struct("").struct.json_encode().cast(pl.Binary)
    texts: list[bytes | None] = []
    for number, payload in enumerate(payloads.to_list()):
        try:
            texts.append(codec.one(payload))
        except Undecodable as error:
            texts.append(None)
            faults.add(rows[number : number + 1], f"record: {error}")
    return pl.Series(texts, dtype=pl.Binary)
