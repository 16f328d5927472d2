"""Image files: size after EXIF rotation, decoding to 8-bit BGR, and content digests."""

import hashlib
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from repro.data import jpeg, limits
from repro.data.sample import Sample
from repro.errors import ReproError

_JPEG_SUFFIXES = (".jpg", ".jpeg")
_HEIF_SUFFIXES = (".heic", ".heif")
_PILLOW_SUFFIXES = (".avif", *_HEIF_SUFFIXES)
_TIFF_SUFFIXES = (".tif", ".tiff")
_TIFF_SIGNATURES = (b"II", b"MM")
SUFFIXES = frozenset(
    {*_JPEG_SUFFIXES, *_PILLOW_SUFFIXES, *_TIFF_SUFFIXES, ".bmp", ".dng", ".jp2", ".mpo", ".png", ".webp"}
)
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_PROBE_BYTES = 2048
_MAX_STATISTICS_SAMPLES = 2**20
_NO_DATA_THRESHOLD = -9999  # GIS rasters mark missing values with -9999 or the lowest value of their type
_FULL_RANGE_SPAN = 2**14


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height after EXIF rotation, from the header if Pillow can parse it."""
    try:
        with warnings.catch_warnings(action="ignore"), _open_with_pillow(path) as image:
            width, height = image.size
            # Pillow rotates a TIFF's size itself, and decodes a whole PNG if asked for EXIF that the header lacks.
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
                width, height = height, width
    except Image.DecompressionBombError:
        raise ReproError(f"{path}: too many pixels, and the limit is {limits.IMAGE_PIXELS:,}") from None
    except (OSError, ValueError) as error:
        if not (isinstance(error, Image.UnidentifiedImageError) and path.suffix.lower() in _TIFF_SUFFIXES):
            raise ReproError(f"{path}: {getattr(error, 'strerror', None) or 'truncated, or not an image'}") from None
        height, width = decode_image(path).shape[:2]  # Pillow has no mode for float64 or multichannel float
    limits.require_within(path, width * height, limits.IMAGE_PIXELS, "pixels")
    return width, height


def decode_image(path: Path) -> NDArray[np.uint8]:
    """Decode an image file, identically for training and prediction.

    Returns:
        (H, W, 3) BGR pixels after EXIF rotation. Deeper pixel types are converted by `scale_to_uint8`.

    Raises:
        ReproError: The file is truncated, corrupt or not an image.
    """
    import cv2  # slow to import, and scoring needs no pixels

    if path.suffix.lower() in _PILLOW_SUFFIXES:
        try:
            with _open_with_pillow(path) as opened:
                return np.ascontiguousarray(np.asarray(ImageOps.exif_transpose(opened).convert("RGB"))[..., ::-1])
        except (OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
            raise _build_corruption_error(path, str(error).strip()) from None
    content = path.read_bytes()
    if corruption := jpeg.find_corruption(content):
        raise _build_corruption_error(path, corruption)
    if content.startswith(jpeg.START_OF_IMAGE) and not content.endswith(jpeg.END_OF_IMAGE):
        content += jpeg.END_OF_IMAGE  # OpenCV requires the marker even after a complete scan
    # Only IMREAD_UNCHANGED reads a four-channel float TIFF. It applies a TIFF's orientation, but not other formats'.
    is_tiff = content.startswith(_TIFF_SIGNATURES)
    flags = cv2.IMREAD_UNCHANGED if is_tiff else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    decoded = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    if decoded is None:
        raise _build_corruption_error(path, "OpenCV cannot decode it")
    image = scale_to_uint8(decoded if decoded.ndim == 2 else np.ascontiguousarray(decoded[..., :3]))
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), np.uint8) if image.ndim == 2 else image


def scale_to_uint8(image: NDArray) -> NDArray[np.uint8]:
    """Convert one image of any shape and numeric type to 8 bits, preserving its contrast.

    The value range is mapped linearly to 0..255. It excludes no-data values and outliers such as hot pixels. An 8-bit
    image is returned unchanged, and a 16-bit image that spans at least 25 % of its type's range keeps its high byte.
    """
    if image.dtype == np.uint8:
        return image
    low, high = _compute_value_range(image)
    if image.dtype == np.uint16 and not 0 < high - low < _FULL_RANGE_SPAN:
        return (image >> 8).astype(np.uint8)
    scaled = (image.astype(np.float64).clip(low, high) - low) / (high - low or 1) * 255
    return np.rint(np.nan_to_num(scaled, copy=False)).astype(np.uint8)


def read_image(sample: Sample) -> NDArray[np.uint8]:
    """Return `decode_image` of the sample's file, (H, W, 3) BGR, after checking its size against the labels."""
    image = decode_image(sample.path)
    if (image.shape[1], image.shape[0]) != (sample.width, sample.height):
        actual, expected = f"{image.shape[1]} x {image.shape[0]}", f"{sample.width} x {sample.height}"
        raise ReproError(f"{sample.path}: the image is {actual}, but its labels are for {expected}")
    return image


def verify_image(sample: Sample) -> None:
    """Raise `ReproError` if `read_image` would, or if a strict JPEG decoder reports lost data."""
    if corruption := jpeg.find_corruption(sample.path.read_bytes(), always_decode=True):
        raise _build_corruption_error(sample.path, corruption)
    read_image(sample)


def compute_image_digest(path: Path) -> bytes:
    """Hash an image file. Run keys depend on this value, so it must not change for an intact file.

    Re-encoding shifts every later byte of a JPEG, so its size and three probes identify it. Corruption shifts nothing,
    so a corrupt JPEG is hashed whole, as every other format is.
    """
    content = path.read_bytes()
    if path.suffix.lower() not in _JPEG_SUFFIXES or jpeg.find_corruption(content):
        return hashlib.sha256(content).digest()
    size = len(content)
    probes = (content[start : start + _PROBE_BYTES] for start in (0, size // 2, max(size - _PROBE_BYTES, 0)))
    return hashlib.sha256(str(size).encode() + b"".join(probes)).digest()


def _open_with_pillow(path: Path) -> Image.Image:
    if path.suffix.lower() in _HEIF_SUFFIXES:
        import pi_heif

        pi_heif.register_heif_opener()
    return Image.open(path)


def _compute_value_range(image: NDArray) -> tuple[float, float]:
    """Return the extremes of the valid values, limited to one span beyond the 0.1 and 99.9 percentiles."""
    is_valid = np.isfinite(image) & (image > _NO_DATA_THRESHOLD)
    values = image[is_valid]
    if image.dtype == np.uint16 and (nonzero := values[values > 0]).size and np.ptp(nonzero):
        values = nonzero  # 0 fills the borders of orthomosaics
    if not values.size:
        return 0.0, 0.0
    minimum, maximum = float(values.min()), float(values.max())
    subsample = values[:: 1 + values.size // _MAX_STATISTICS_SAMPLES].astype(np.float64)
    low, high = np.percentile(subsample, (0.1, 99.9)).tolist()
    span = high - low or maximum - minimum
    return max(minimum, low - span), min(maximum, high + span)


def _build_corruption_error(path: Path, cause: str) -> ReproError:
    return ReproError(f"{path}: the image is truncated or corrupt ({cause})")
