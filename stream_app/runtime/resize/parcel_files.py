"""Parcels on their way between partitions, in scratch files: one for each sender and receiver."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ...core.resizing.parcels import Addressed, Parcel
from ...core.rules import MIB

_BUFFERED_BYTES_MAX = 8 * MIB

_encode_into = msgspec.msgpack.Encoder().encode_into
_decode = msgspec.msgpack.Decoder(list[Parcel]).decode


def write_parcels(folder: Path, sender: str, receivers: int, parcels: Iterable[Addressed]) -> None:
    """A file is a row of MessagePack arrays, each after its length. Every receiver gets one, so none can be missed."""
    buffers, counts, size = [bytearray() for _ in range(receivers)], [0] * receivers, 0

    def flush() -> None:
        for number, buffer in enumerate(buffers):
            with (folder / f"{sender}.{number}").open("ab") as file:
                file.writelines([(5 + len(buffer)).to_bytes(4), b"\xdd", counts[number].to_bytes(4), buffer])
            buffer.clear()
            counts[number] = 0

    for number, parcel in parcels:
        buffer = buffers[number]
        size -= len(buffer)
        _encode_into(parcel, buffer, -1)
        size += len(buffer)
        counts[number] += 1
        if size > _BUFFERED_BYTES_MAX:
            flush()
            size = 0
    flush()


def read_parcels(folder: Path, senders: Iterable[str], receiver: int) -> Iterator[Parcel]:
    for sender in senders:
        with (folder / f"{sender}.{receiver}").open("rb") as file:
            while length := file.read(4):
                yield from _decode(file.read(int.from_bytes(length)))
