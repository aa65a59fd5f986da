"""One change to a row of posts, as Debezium's envelope in each format and in two versions of its schema.

The second version moves the author, adds a field before the others, and has a type that the columnar decoders
lack, so that both decoders are used.
"""

import json

from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, timestamp_pb2

FIELDS = {
    "postId": "after.id",
    "text": "after.body.text",
    "hashtags": "after.body.topics.name",
    "timestamp": "after.created",
    "userId": "after.author.id | after.author_id",
    "kind": "op",
}
NAMING = {"subject.name.strategy.type": "TOPIC"}


def envelope(event, version):
    """Of an event in the oracle's shape that has all of its post's fields."""
    if event.get("kind") == "delete":
        return {"op": "d"}
    row = {
        "id": event["postId"],
        "body": {
            "text": event.get("text", ""),
            "topics": [{"name": tag} for tag in event.get("hashtags", [])],
        },
        "created": event["timestamp"],
        "visibility": event.get("visibility", "public").upper(),
    }
    row |= {"author_id": event["userId"]} if version == 1 else {"author": {"id": event["userId"]}}
    return {"op": "u" if event.get("kind") == "edit" else "c", "after": row}


class JsonWriter:
    def __init__(self, _registry, _topic):
        pass

    def key(self, post):
        return json.dumps({"id": post}).encode()

    def value(self, record, version):
        # The second version is framed, as the registry's JSON serializer does it.
        return b"\0\0\0\0\7" * (version == 2) + json.dumps(record).encode()


def avro_record(name, /, **fields):
    listed = [
        {"name": key, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "db.posts", "fields": listed}


class AvroWriter:
    def __init__(self, registry, topic):
        def serializer(schema, part):
            write = AvroSerializer(registry, json.dumps(schema), conf=NAMING)
            return lambda record: write(record, SerializationContext(topic, part))

        topics = {"type": "array", "items": avro_record("Topic", name="string")}
        common = {
            "id": "long",
            "body": avro_record("Body", text="string", topics=topics),
            "created": {"type": "long", "logicalType": "timestamp-millis"},
            "visibility": {"type": "enum", "name": "Visibility", "symbols": ["PUBLIC", "PRIVATE"]},
        }
        rows = {
            1: avro_record("Value", **common, author_id="string"),
            2: avro_record(
                "Value", photo=["null", "bytes"], author=avro_record("User", id="string"), **common
            ),
        }
        self._key = serializer(avro_record("Key", id="long"), MessageField.KEY)
        self._values = {
            version: serializer(
                avro_record("Envelope", before=["null", row], after=["null", "Value"], op="string"),
                MessageField.VALUE,
            )
            for version, row in rows.items()
        }

    def key(self, post):
        return self._key({"id": post})

    def value(self, record, version):
        return self._values[version](record)


def proto_message(name, /, **fields):
    """A field's type is a scalar's name, or a message's or enum's after a dot; in a list, it repeats."""
    message = descriptor_pb2.DescriptorProto(name=name)
    for number, (key, kind) in enumerate(fields.items(), 1):
        field = message.field.add(name=key, number=number, label=3 if isinstance(kind, list) else 1)
        kind = kind[0] if isinstance(kind, list) else kind
        if kind.startswith("."):
            field.type_name = kind
        else:
            field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message


class ProtobufWriter:
    def __init__(self, registry, topic):
        self._registry, self._topic = registry, topic
        self._key = self._serializer(1, "Key", MessageField.KEY)
        self._values = {
            version: self._serializer(version, "Envelope", MessageField.VALUE) for version in (1, 2)
        }

    def _serializer(self, version, name, part):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
        body = descriptor_pb2.FileDescriptorProto(name="body.proto", package="db", syntax="proto3")
        body.message_type.append(proto_message("Topic", name="string"))
        body.message_type.append(proto_message("Body", text="string", topics=[".db.Topic"]))
        values = [{"name": "PUBLIC", "number": 0}, {"name": "PRIVATE", "number": 1}]
        body.enum_type.add(name="Visibility", value=values)
        pool.Add(body)
        row = {"id": "int64", "body": ".db.Body", "created": ".google.protobuf.Timestamp"}
        row |= {"visibility": ".db.Visibility", "author_id": "string"}
        row |= {"author": ".db.User", "quoted": ".db.Value"} if version == 2 else {}
        messages = [
            proto_message("Key", id="int64"),
            proto_message("User", id="string"),
            proto_message("Value", **row),
            proto_message("Envelope", before=".db.Value", after=".db.Value", op="string"),
        ]
        needs = ["body.proto", "google/protobuf/timestamp.proto"]
        pool.Add(
            descriptor_pb2.FileDescriptorProto(
                name="posts.proto", package="db", syntax="proto3", dependency=needs, message_type=messages
            )
        )
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"db.{name}"))
        write = ProtobufSerializer(kind, self._registry, NAMING)
        return lambda record: write(
            json_format.ParseDict(record, kind()), SerializationContext(self._topic, part)
        )

    def key(self, post):
        return self._key({"id": post})

    def value(self, record, version):
        if "after" in record:
            created = timestamp_pb2.Timestamp()
            created.FromMilliseconds(record["after"]["created"])
            record = record | {"after": record["after"] | {"created": created.ToJsonString()}}
        return self._values[version](record)


WRITERS = {"json": JsonWriter, "avro": AvroWriter, "protobuf": ProtobufWriter}
