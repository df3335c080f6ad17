"""The long connection's frames, and events that come in several of them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

CONTROL, DATA = 0, 1
_MOST_PARTS = 1_000
_MOST_UNFINISHED = 16


def _frame_class() -> Any:
    """Described here, since generated code would tie us to some versions of protobuf."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="frame.proto", syntax="proto2")
    shapes = {  # numbered from 1. Later fields are unknown to us, and are echoed as they came
        "Header": {"key": field.TYPE_STRING, "value": field.TYPE_STRING},
        "Frame": {
            "seq_id": field.TYPE_UINT64,
            "log_id": field.TYPE_UINT64,
            "service": field.TYPE_INT32,
            "method": field.TYPE_INT32,
            "headers": field.TYPE_MESSAGE,
            "payload_encoding": field.TYPE_STRING,
            "payload_type": field.TYPE_STRING,
            "payload": field.TYPE_BYTES,
        },
    }
    for shape, fields in shapes.items():
        message = file.message_type.add(name=shape)
        for number, (name, kind) in enumerate(fields.items(), 1):
            added = message.field.add(name=name, number=number, type=kind)
            if name == "headers":
                added.label, added.type_name = field.LABEL_REPEATED, ".Header"
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


Frame = _frame_class()


def headers(frame: Any) -> dict[str, str]:
    return {each.key: each.value for each in frame.headers}


def ping(service: int) -> bytes:
    """Feishu requires the zeros to be written."""
    kind = [{"key": "type", "value": "ping"}]
    frame = Frame(seq_id=0, log_id=0, service=service, method=CONTROL, headers=kind)
    return bytes(frame.SerializeToString())


def answer(frame: Any, status: int, took_ms: int) -> bytes:
    """The event's own frame goes back, with another payload."""
    frame.headers.add(key="biz_rt", value=str(took_ms))
    frame.payload = b'{"code": %d}' % status
    return bytes(frame.SerializeToString())


class Joiner:
    """An event that is never completed is never acknowledged, and so comes again."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, int], dict[int, bytes]] = {}

    def whole(self, frame: Any) -> bytes | None:
        said = headers(frame)
        if (count := int(said.get("sum", 1))) <= 1:
            return bytes(frame.payload)
        if not 0 <= (number := int(said.get("seq", 0))) < count <= _MOST_PARTS:
            raise ValueError(f"a frame calls itself part {number} of {count}")
        parts = self._unfinished.pop(key := (said.get("message_id", ""), count), {})
        parts[number] = frame.payload
        if len(parts) == count:
            return b"".join(parts[each] for each in range(count))
        self._unfinished[key] = parts
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None
