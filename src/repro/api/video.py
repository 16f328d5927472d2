"""Integrity checks of video files, for which OpenCV reports neither truncation nor a failed write."""

from pathlib import Path

import cv2

HEADER_BYTES = 24
MATROSKA_ID = b"\x1a\x45\xdf\xa3"
ASF_ID = b"\x30\x26\xb2\x75"
MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def count_video_packets(path: str | Path) -> int:
    """Count the encoded frames that a video file holds, without decoding them."""
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    try:
        return sum(1 for _ in iter(capture.grab, False))
    finally:
        capture.release()


def is_container_truncated(path: Path) -> bool:
    """Whether a top-level chunk of an AVI, MP4, Matroska or ASF file extends beyond the end of the file.

    A missing frame is no proof of truncation: an edit list hides frames, and OpenCV estimates the frame count of some
    containers from a duration that includes a longer audio track. MPEG-TS declares no size, so it always passes.
    """
    file_size, offset = path.stat().st_size, 0
    with path.open("rb") as file:
        signature = file.read(8)
        while offset + HEADER_BYTES <= file_size:
            file.seek(offset)
            if not (chunk_size := _parse_chunk_size(signature, file.read(HEADER_BYTES))):
                return False
            offset += chunk_size
    return offset > file_size


def _parse_chunk_size(signature: bytes, header: bytes) -> int:
    """Return the size in bytes of the chunk that starts with `header`, or 0 if it declares none."""
    if signature.startswith(b"RIFF"):
        return 8 + int.from_bytes(header[4:8], "little")
    if signature.startswith(ASF_ID):
        return int.from_bytes(header[16:24], "little")
    if signature.startswith(MATROSKA_ID):  # a 4-byte id, then a variable-length integer whose all-ones value is unknown
        length = 9 - header[4].bit_length()
        mask = 2 ** (7 * length) - 1
        size = int.from_bytes(header[4 : 4 + length]) & mask
        return 0 if size == mask else 4 + length + size
    if signature[4:] in MP4_FIRST_BOXES:
        size = int.from_bytes(header[:4])
        return int.from_bytes(header[8:16]) if size == 1 else size
    return 0
