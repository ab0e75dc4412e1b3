"""Named runs of bytes in an uncompressed zip, each aligned so that it can be used where it lies."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeAlias

ALIGNMENT = 64

Bytes: TypeAlias = bytes | memoryview

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extras.
_EXTRA_HEADER = struct.Struct("<HH")
_PADDING = 0xD935  # The extra field that Android's zipalign pads with.
_ZIP64_EXTRA_BYTES = 20
_THREADED_FROM_BYTES = 8 << 20


def write(file: IO[bytes], members: Mapping[str, Bytes]) -> None:
    """Writes the zip with no timestamps, so the same members always give the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            info, wide = zipfile.ZipInfo(name), len(data) > zipfile.ZIP64_LIMIT // 2
            field = struct.pack("<H", ALIGNMENT)
            headers = _LOCAL_HEADER.size + _EXTRA_HEADER.size
            headers += _ZIP64_EXTRA_BYTES if wide else 0
            field += bytes(-(file.tell() + headers + len(name) + len(field)) % ALIGNMENT)
            info.extra = _EXTRA_HEADER.pack(_PADDING, len(field)) + field
            with archive.open(info, "w", force_zip64=wide) as member:
                member.write(data)


def read(contents: memoryview) -> dict[str, memoryview]:
    """Each member as a slice of `contents`, once all match their checksums."""
    with zipfile.ZipFile(_MemoryFile(contents)) as archive:
        infos = archive.infolist()
    members = {}
    for info in infos:
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{info.filename} is compressed")
        lengths = _LOCAL_HEADER.unpack_from(contents, info.header_offset)
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        members[info.filename] = contents[start : start + info.file_size]
    if len(members) != len(infos):
        raise ValueError("two members have one name")
    if len(contents) < _THREADED_FROM_BYTES:
        checksums = list(map(zlib.crc32, members.values()))
    else:
        with ThreadPoolExecutor(4) as threads:
            checksums = list(threads.map(zlib.crc32, members.values()))
    for info, checksum in zip(infos, checksums):
        if checksum != info.CRC or len(members[info.filename]) != info.file_size:
            raise ValueError(f"{info.filename} does not match its checksum")
    return members


class _MemoryFile(io.BytesIO):
    """A file on memory that it does not copy."""

    def __init__(self, contents: memoryview) -> None:
        self._contents, self._position = contents, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, len(self._contents))[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        data = bytes(self._contents[self._position :][: None if size == -1 else size])
        self._position += len(data)
        return data
