"""Headers that understate a file's length, which libsndfile would believe, and so lose the end of the sound."""

import io
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

_CHUNK = re.compile(rb"[ -~]{4}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # which taggers append to any file
_MOST_CHUNKS = 1000

# MPEG audio, layer III. The version is 3 for MPEG-1, 2 for MPEG-2 and 0 for MPEG-2.5.
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef].", re.DOTALL)
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_LOW_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_OPENING_BYTES = 1 << 16

# A FLAC frame starts with a sync code, two bytes of settings, and its number, which is coded like UTF-8.
_FLAC_FRAME = re.compile(rb"\xff(?=[\xf8\xf9][\x10-\xff].(?:[\x00-\x7f]|[\xc0-\xfe][\x80-\xbf]).)", re.DOTALL)
_FLAC_BLOCKS = (0, 192, *(576 << n for n in range(4)), 0, 0, *(256 << n for n in range(8)))
_FLAC_LENGTH = slice(21, 26)  # whose last 36 bits count the samples


def mended(file: BinaryIO) -> BinaryIO | None:
    """A copy of a WAV, MP3 or FLAC file whose header has the true length or none, if the file's own is wrong."""
    if hasattr(file, "name"):
        status = os.fstat(file.fileno())
        data = _mended_file(file.name, status.st_ino, status.st_size, status.st_mtime_ns)
    else:
        data = _mended(file)
    return None if data is None else io.BytesIO(data)


def is_chained(file: BinaryIO) -> bool:
    """Whether an Ogg file ends in another stream than it began with. libsndfile would read only the first."""
    serial, _ = file.read(18)[14:], file.seek(max(0, file.seek(0, io.SEEK_END) - _OPENING_BYTES))
    last = re.findall(rb"OggS\0[\0-\7].{8}(.{4})", file.read(), re.DOTALL)
    file.seek(0)
    return bool(last) and serial != last[-1]


@lru_cache(2)  # for the many stretches of one recording
def _mended_file(name: str, *version: int) -> bytes | None:
    with Path(name).open("rb") as file:
        return _mended(file)


def _mended(file: BinaryIO) -> bytes | None:
    size, _, head = file.seek(0, io.SEEK_END), file.seek(0), file.read(12)
    if head[:4] == b"RIFF" and head[8:] == b"WAVE":
        data = _wav(file, size)
    else:
        data = _flac(file, size) if head[:4] == b"fLaC" else _mp3(file, size, head)
    file.seek(0)
    return data


def _wav(file: BinaryIO, size: int) -> bytes | None:
    """A recorder that was stopped, or that wrote to a pipe, leaves sound after the end of the `data` chunk."""
    for _ in range(_MOST_CHUNKS):
        if len(chunk := file.read(8)) < 8:
            return None
        start, length = file.tell(), int.from_bytes(chunk[4:], "little")
        file.seek(start + length + length % 2)
        if chunk[:4] == b"data":
            break
    else:
        return None
    file.seek(start + length)
    following, left = file.read(16), size - start - length
    if left < 16 or size - start >= 2**32 or _is_chunk(following, left) or _is_chunk(following[1:], left):
        return None
    file.seek(0)
    return file.read(start - 4) + (size - start).to_bytes(4, "little") + file.read()[4:]


def _is_chunk(head: bytes, room: int) -> bool:
    return head.startswith(_TAGS) or (bool(_CHUNK.match(head)) and int.from_bytes(head[4:8], "little") <= room)


def _flac(file: BinaryIO, size: int) -> bytes | None:
    """Files that are joined without encoding them again keep the first one's length, which the last frame belies."""
    file.seek(0)
    head = file.read(_FLAC_LENGTH.stop)
    flags, length = divmod(int.from_bytes(head[_FLAC_LENGTH]), 1 << 36)
    file.seek(max(0, size - max(_OPENING_BYTES, int.from_bytes(head[15:18]))))  # the largest frame's bytes
    tail, block = file.read(), int.from_bytes(head[10:12])
    ends = (_flac_end(tail[at.start() : at.start() + 16], block) for at in reversed([*_FLAC_FRAME.finditer(tail)]))
    if not length or next(filter(None, ends), length) == length:
        return None
    file.seek(len(head))
    return head[: _FLAC_LENGTH.start] + (flags << 36).to_bytes(5) + file.read()


def _flac_end(header: bytes, block: int) -> int | None:
    """The sample at which a frame ends, if its header's checksum holds."""
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, place = header[4] & 0x7F >> ones, 4 + max(1, ones)
    for byte in header[5:place]:
        number = number << 6 | byte & 0x3F
    code, rate = divmod(header[2], 16)
    extra = {6: 1, 7: 2}.get(code, 0)
    own = _FLAC_BLOCKS[code] or 1 + int.from_bytes(header[place : place + extra])
    remainder = 0
    for byte in header[: place + extra + {12: 1, 13: 2, 14: 2}.get(rate, 0) + 1]:
        remainder ^= byte
        for _ in range(8):
            remainder = remainder << 1 ^ (0x107 if remainder & 0x80 else 0)
    return None if remainder else number * (1 if header[1] & 1 else block) + own


def _mp3(file: BinaryIO, size: int, head: bytes) -> bytes | None:
    """Without a Xing frame, the length is guessed from the first bit rate. Joined files keep the first one's."""
    start = 10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(head[6:10])) if head[:3] == b"ID3" else 0
    file.seek(start)
    opening = file.read(_OPENING_BYTES)
    if not _FRAME.match(opening) or not _frame_bytes(opening[:4]):
        return None
    mono, mpeg1 = opening[3] >> 6 == 3, opening[1] >> 3 & 3 == 3
    place = 4 + ((17 if mono else 32) if mpeg1 else 9 if mono else 17)  # after the side information
    tag = opening[place : place + 16]
    if tagged := tag[:4] in (b"Xing", b"Info"):
        if int.from_bytes(tag[4:8]) & 3 != 3 or int.from_bytes(tag[12:]) > size - start - 1024:
            return None
    elif len({header[2] >> 4 for header in islice(_frames(opening), 200)}) < 2:
        return None
    file.seek(start + (_frame_bytes(opening[:4]) if tagged else 0))
    sound = file.read()
    count = sum(1 for _ in _frames(sound))
    if tagged and count <= int.from_bytes(tag[8:12]) + 1:
        return None
    header = bytes([0xFF, opening[1] | 1, 0xE0 | opening[2] & 0x0C, opening[3]])
    xing = header.ljust(place, b"\0") + b"Xing" + (1).to_bytes(4) + count.to_bytes(4)
    return xing.ljust(_frame_bytes(header), b"\0") + sound


def _frames(data: bytes) -> Iterator[bytes]:
    place = 0
    while found := _FRAME.search(data, place):
        length = _frame_bytes(found[0])
        place = found.start() + (length or 1)
        if length:
            yield found[0]


def _frame_bytes(header: bytes) -> int:
    """Or 0, if the header names no sample rate."""
    version, rate = header[1] >> 3 & 3, header[2] >> 2 & 3
    if rate == 3:
        return 0
    bits = 144_000 * _KILOBITS[header[2] >> 4] if version == 3 else 72_000 * _LOW_KILOBITS[header[2] >> 4]
    return bits // _RATES[version][rate] + (header[2] >> 1 & 1)
