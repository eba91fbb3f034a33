"""Decodes keys and values in Schema Registry's wire format: a zero byte, a four-byte schema id, and the data.

Only this module needs the extra `schemas`, or for Avro alone the extra `avro`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import groupby, islice
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId

from ...core.faults import InvalidEvent, Reason
from ...core.formats.codecs import from_json
from ...errors import StreamAppError, TransientError, UsageError
from ..records import encode_typed

_SCHEMA_NOT_FOUND = 40403
# A schema's id has five bytes with the zero. In a header, the id may be a one and a GUID instead.
_ID_BYTES = 5, 17
# By schema type: its name in messages, and the reason for a record that does not match it.
_KINDS = {
    "AVRO": ("Avro", Reason.BAD_AVRO),
    "JSON": ("JSON", Reason.BAD_JSON),
    "PROTOBUF": ("Protobuf", Reason.BAD_PROTOBUF),
}

_RUN_MAX = 200

# Takes up to `_RUN_MAX` whole keys or values of one schema, and returns their contents as JSON would have them.
Deserialize = Callable[[list[bytes]], list[Any]]


@contextmanager
def _classifying_errors() -> Iterator[None]:
    try:
        yield
    except SchemaRegistryError as error:
        status = error.http_status_code
        if error.error_code == _SCHEMA_NOT_FOUND:
            raise LookupError from None
        if status in (401, 403, 404):
            raise StreamAppError(f"Schema Registry answered {status}: check `schema_registry` and its login.") from None
        raise TransientError(f"Schema Registry answered {status}") from None
    except Exception as error:  # The exception types depend on the HTTP library that the client uses.
        raise TransientError(f"Schema Registry does not answer: {type(error).__name__}") from None


class _RegistryClient(SchemaRegistryClient):
    """Tells an outage from a bad record in each request that a deserializer makes, those for references too."""

    get_schema = _classifying_errors()(SchemaRegistryClient.get_schema)
    get_schema_by_guid = _classifying_errors()(SchemaRegistryClient.get_schema_by_guid)
    get_version = _classifying_errors()(SchemaRegistryClient.get_version)


class SchemaReader:
    """Asks the registry once for each schema."""

    def __init__(self, url: str) -> None:
        self._client = _RegistryClient({"url": url, "timeout": 5, "max.retries": 0})
        self._known: dict[bytes, tuple[str, Deserialize]] = {}  # Each schema's type and deserializer, by its id.
        self._unusable: dict[bytes, tuple[Reason, str]] = {}

    def ask_again(self) -> None:
        """Forget which schemas were missing, since a registry's replica may have had yet to learn of one."""
        self._unusable.clear()

    def read(self, values: list[bytes]) -> list[Any]:
        """Each value's content, or an InvalidEvent if it is at fault. A fault of the registry is raised."""
        contents: list[Any] = []
        for schema_id, of_schema in groupby(values, lambda data: data[: _ID_BYTES[data[0]]]):
            while run := list(islice(of_schema, _RUN_MAX)):
                try:
                    contents += _contents(run, *(self._known.get(schema_id) or self._learn(schema_id)))
                except InvalidEvent as fault:
                    contents += [InvalidEvent(fault.reason, fault.message) for _ in run]
        return contents

    def _learn(self, schema_id: bytes) -> tuple[str, Deserialize]:
        if schema_id not in self._unusable:
            try:
                self._known[schema_id] = self._fetch(schema_id)
                return self._known[schema_id]
            except InvalidEvent as fault:
                self._unusable[schema_id] = Reason(fault.reason), fault.message
        raise InvalidEvent(*self._unusable[schema_id])

    def _fetch(self, schema_id: bytes) -> tuple[str, Deserialize]:
        parsed, client = SchemaId("AVRO"), self._client
        try:
            parsed.from_bytes(BytesIO(schema_id))
        except Exception:
            raise InvalidEvent(Reason.BAD_AVRO, "The schema's id is cut short: correct the producer.") from None

        def fetch(form: str | None = None) -> Schema:
            client.clear_caches()  # type: ignore[no-untyped-call]  # The client's cache ignores the form.
            if parsed.id is None:
                return client.get_schema_by_guid(str(parsed.guid), fmt=form)
            return client.get_schema(parsed.id, fmt=form)

        try:
            schema = fetch()
        except LookupError:
            missing = f"Schema Registry has no schema {parsed.guid or parsed.id}"
            raise InvalidEvent(Reason.BAD_AVRO, f"{missing}: check `schema_registry` and the producer.") from None
        kind = schema.schema_type or "AVRO"
        name, reason = _KINDS.get(kind, (kind, Reason.BAD_AVRO))
        try:
            if kind == "PROTOBUF":
                return kind, _protobuf(fetch("serialized"), client)
            return kind, _json() if kind == "JSON" else _avro(schema, client, len(schema_id))
        except ImportError:
            raise UsageError(f"A {name} schema needs an extra: run `pip install 'stream-app[schemas]'`.") from None
        except StreamAppError:
            raise
        except Exception as error:
            unreadable = f"The {name} schema {parsed.guid or parsed.id} cannot be read ({error!r:.200})"
            raise InvalidEvent(reason, f"{unreadable}: correct it in Schema Registry.") from None


def _contents(run: list[bytes], kind: str, deserialize: Deserialize) -> list[Any]:
    try:
        return deserialize(run)
    except Exception as error:  # Damaged data can raise nearly anything.
        if len(run) > 1:
            return [_contents([data], kind, deserialize)[0] for data in run]
        name, reason = _KINDS[kind]
        mismatch = f"The record does not match its {name} schema ({error!r:.200}): correct its producer."
        return [InvalidEvent(reason, mismatch)]


def _avro(schema: Schema, client: SchemaRegistryClient, start: int) -> Deserialize:
    """`AvroDeserializer` resolves the schema, but its work around fastavro would triple the cost of each record.

    fastavro reads a whole run in one call, as the values of a map. The map's keys show that no record has run into the
    next.
    """
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from fastavro import parse_schema, schemaless_reader, schemaless_writer

    def encoded(kind: str, value: object) -> bytes:
        schemaless_writer(stream := BytesIO(), kind, value)
        return stream.getvalue()

    parsed = AvroDeserializer(client)._get_parsed_schema(schema)
    if parsed in ("bytes", {"type": "bytes"}):  # Confluent's serializers write these with no length before them.
        return lambda run: from_json(encode_typed([data[start:] for data in run]))
    as_map = parse_schema({"type": "map", "values": parsed})
    names = [f"#{number}#" for number in range(_RUN_MAX)]
    encoded_names = [encoded("string", name) for name in names]

    def deserialize(run: list[bytes]) -> list[Any]:
        entries = [name + data[start:] for name, data in zip(encoded_names, run, strict=False)]
        stream = BytesIO(b"".join([encoded("long", len(run)), *entries, b"\0"]))
        records: Any = schemaless_reader(stream, as_map)
        # Some producers send the whole of a buffer, with its unused zeros.
        if list(records) != names[: len(run)] or stream.read().strip(b"\0"):
            raise ValueError("it has more bytes than the schema reads")
        contents: list[Any] = from_json(encode_typed(list(records.values())))
        return contents

    return deserialize


def _json() -> Deserialize:
    """JSON describes itself. It is not validated, as in Java's deserializer, so no `$ref` is ever fetched."""
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer

    options = {"validate": False, "subject.name.strategy": lambda context, record_name: None}
    deserializer = JSONDeserializer("{}", conf=options, json_decode=from_json)
    return lambda run: list(map(deserializer, run))


def _protobuf(schema: Schema, client: SchemaRegistryClient) -> Deserialize:
    """`ProtobufDeserializer` needs a generated class, so one is made from the descriptor that the registry has."""
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import empty_pb2, json_format, message_factory  # type: ignore[import, unused-ignore]

    if ";" in (schema.schema_str or ""):  # Base64 has none, and a .proto file has many.
        raise StreamAppError("Schema Registry gives Protobuf schemas only as text: use one that has format=serialized.")
    resolver = ProtobufDeserializer(empty_pb2.Empty, schema_registry_client=client)
    file, pool = resolver._get_parsed_schema(schema)
    by_path: dict[tuple[int, ...], ProtobufDeserializer] = {}

    def deserialize(data: bytes) -> Any:
        (found := SchemaId("PROTOBUF")).from_bytes(BytesIO(data))
        if (path := tuple(found.message_indexes or ())) not in by_path:  # The path says which message of the file.
            descriptor = resolver._get_message_desc(pool, pool.FindFileByName(file.name), list(path))
            by_path[path] = ProtobufDeserializer(message_factory.GetMessageClass(descriptor))
        return json_format.MessageToDict(
            by_path[path](data),
            always_print_fields_with_no_presence=True,  # A latitude or a speed of 0 is not on the wire.
            preserving_proto_field_name=True,
            descriptor_pool=pool,
            unquote_int64_if_possible=True,
        )

    return lambda run: list(map(deserialize, run))
