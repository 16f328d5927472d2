"""Detection of corrupt JPEG scan data, which OpenCV and Pillow decode to wrong pixels without an error."""

import re

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
# Valid after 0xFF in scan data: byte stuffing, restart markers and, between progressive scans, DHT and SOS.
_UNEXPECTED_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xc4\xda]")
_ZERO_RUN = bytes(256)
# libjpeg's messages for lost data. Its other warnings, such as an unknown JFIF revision, leave the pixels correct.
_DATA_LOSS = re.compile(r"premature end|bad \w+ code|instead of RST|marker (type|length)|file structure", re.IGNORECASE)
_UNUSED_BYTES = re.compile(r"(\d{3,}) extraneous bytes before marker")


def find_corruption(content: bytes, *, always_decode: bool = False) -> str | None:
    """Check the scan data of a JPEG file.

    Args:
        content: The file's bytes.
        always_decode: Run the strict decoder even if a byte search finds no zero run or invalid marker.

    Returns:
        libjpeg's description of the corruption, or None if there is none or `content` is not a JPEG.
    """
    if not content.startswith(START_OF_IMAGE) or not (always_decode or _has_anomalous_scan(content)):
        return None
    import simplejpeg

    try:
        is_cmyk = simplejpeg.decode_jpeg_header(content, strict=False)[2] in ("CMYK", "YCCK")
        colorspace = "CMYK" if is_cmyk else "GRAY"
        simplejpeg.decode_jpeg(content + END_OF_IMAGE, colorspace, min_height=1, min_width=1, strict=True)
    except KeyError:  # simplejpeg has no name for the header's subsampling or colorspace
        return None if content.endswith(END_OF_IMAGE) else "no end-of-image marker"
    except ValueError as error:
        # Some cameras pad the scan with zeros. Any other unused data means that the decoder lost synchronization.
        unused = _UNUSED_BYTES.search(str(error))
        is_desynchronized = unused and bytes(int(unused[1])) + END_OF_IMAGE not in content
        # Only the first warning is reported, so a harmless one could hide a truncation.
        is_unterminated = _UNEXPECTED_MARKER.search(content, _find_scan_offset(content)) is None
        if _DATA_LOSS.search(str(error)) or is_desynchronized or is_unterminated:
            return str(error)
    return None


def _has_anomalous_scan(content: bytes) -> bool:
    """Search the scan data for a zero run or an invalid marker. An intact image with flat areas can have zero runs."""
    offset = _find_scan_offset(content)
    marker = _UNEXPECTED_MARKER.search(content, offset)
    return marker is None or marker[0] != END_OF_IMAGE or content.find(_ZERO_RUN, offset, marker.start()) >= 0


def _find_scan_offset(content: bytes) -> int:
    """Skip the header segments, which may contain zero padding and thumbnails."""
    offset = len(START_OF_IMAGE)
    while offset + 4 <= len(content) and content[offset] == 0xFF and content[offset + 1] != _START_OF_SCAN:
        offset += 2 + int.from_bytes(content[offset + 2 : offset + 4])
    return offset
