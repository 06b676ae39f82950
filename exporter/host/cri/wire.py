"""Protobuf's wire format, for the few fields of CRI that we use. Fields go by their numbers in k8s.io/cri-api."""

from collections.abc import Mapping
from typing import TypeAlias

Value: TypeAlias = "int | str | Fields | list[Value]"
Fields: TypeAlias = Mapping[int, Value]

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


class Message:
    """A received message. An absent field reads as its default. Raises ValueError on bytes that are no message."""

    def __init__(self, data: bytes = b"") -> None:
        self._numbers: dict[int, int] = {}
        self._bytes: dict[int, list[bytes]] = {}
        position = 0
        while position < len(data):
            key, position = _read_varint(data, position)
            field, kind = key >> 3, key & 7
            if kind == _VARINT:
                self._numbers[field], position = _read_varint(data, position)
            elif kind == _LENGTH_DELIMITED:
                size, position = _read_varint(data, position)
                self._bytes.setdefault(field, []).append(data[position : position + size])
                position += size
            elif kind in _FIXED_SIZES:
                position += _FIXED_SIZES[kind]
            else:
                raise ValueError("a field has an unknown wire type")
        if position > len(data):
            raise ValueError("the last field is cut short")

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def text(self, field: int) -> str:
        return self._bytes.get(field, [b""])[-1].decode(errors="replace")

    def message(self, field: int) -> "Message":
        return Message(self._bytes.get(field, [b""])[-1])

    def messages(self, field: int) -> list["Message"]:
        return [Message(data) for data in self._bytes.get(field, [])]

    def mapping(self, field: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(field)}


def encode(fields: Fields) -> bytes:
    """Encode a message. A list is a repeated field, and a mapping is a nested message."""
    return b"".join(_field(number, value) for number, value in fields.items())


def entries(mapping: Mapping[str, str]) -> list[Value]:
    """Return the value of a `map<string, string>` field."""
    return [{1: key, 2: value} for key, value in mapping.items()]


def _field(number: int, value: Value) -> bytes:
    if isinstance(value, list):
        return b"".join(_field(number, item) for item in value)
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    data = value.encode() if isinstance(value, str) else encode(value)
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number does not end")
