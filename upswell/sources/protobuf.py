"""Protobuf to Arrow columns with ptars, or message by message with Google's library where ptars can't.

ptars takes no message that holds its own type, and JSON has no bytes. Both give fields under the names of
the .proto file, enums by name, and a scalar that is not set as its default.
"""

import base64
import importlib

import msgspec
import polars as pl
import ptars
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from upswell.sources.codec import Undecodable

# A registry leaves out the well-known files that a schema imports. This module loads them all.
importlib.import_module("confluent_kafka.schema_registry.protobuf")


class ProtobufCodec:
    def __init__(self, schema: str, referenced: dict[str, str], indexes: list[int]) -> None:
        """Takes serialized files in Base64, and the place of the message in its file."""
        pool = descriptor_pool.DescriptorPool()
        try:
            for name, text in (*referenced.items(), ("<record>", schema)):
                file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
                file.name = name
                _add(pool, file)
            messages, names = file.message_type, [file.package]
            for index in indexes:
                names.append(messages[index].name)
                messages = messages[index].nested_type
            descriptor = pool.FindMessageTypeByName(".".join(filter(None, names)))
        except (ValueError, DecodeError, TypeError, LookupError) as error:
            raise Undecodable(f"the registry gave no serialized Protobuf schema for it: {error}") from None
        self._pool, self._message, self._handler = pool, message_factory.GetMessageClass(descriptor), None
        if _is_columnar(descriptor, ()):
            config = ptars.PtarsConfig(enum_repr="string", timestamp_unit="ms")
            self._handler = ptars.HandlerPool([descriptor.file], config).get_for_message(descriptor)

    def columns(self, payloads: pl.Series) -> pa.RecordBatch | None:
        try:
            return self._handler and self._handler.list_to_record_batch(payloads.to_list())
        except ValueError:
            return None

    def one(self, payload: bytes) -> bytes:
        try:
            record = json_format.MessageToDict(
                self._message.FromString(payload),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (DecodeError, json_format.Error, ValueError, TypeError):
            raise Undecodable("does not fit its Protobuf schema") from None
        return msgspec.json.encode(record)


def _add(pool: descriptor_pool.DescriptorPool, file: descriptor_pb2.FileDescriptorProto) -> None:
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            known = descriptor_pool.Default().FindFileByName(name).serialized_pb
            _add(pool, descriptor_pb2.FileDescriptorProto.FromString(known))
    pool.Add(file)


def _is_columnar(message: Descriptor, inside: tuple[str, ...]) -> bool:
    return (
        bool(message.fields)
        and message.full_name not in (*inside, "google.protobuf.Duration")
        and all(
            _is_columnar(field.message_type, (*inside, message.full_name))
            if field.message_type
            else field.type != FieldDescriptor.TYPE_BYTES
            for field in message.fields
        )
        and all(_has_text_keys(field.message_type) for field in message.fields if field.message_type)
    )


def _has_text_keys(message: Descriptor) -> bool:
    return not message.GetOptions().map_entry or message.fields[0].type == FieldDescriptor.TYPE_STRING
