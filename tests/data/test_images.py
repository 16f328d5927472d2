import struct

import cv2
import numpy as np
import pytest
import ultralytics  # noqa: F401  (it replaces Pillow's `open`, as in any process that trains)
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies
from PIL import Image

from repro.data import Sample, read_image
from repro.data.images import compute_image_digest, decode_image, read_image_size, scale_to_uint8, verify_image
from repro.errors import ReproError

UPRIGHT = np.zeros((24, 40, 3), np.uint8)
UPRIGHT[:8, :16] = 255, 0, 0


def make_sample(path, size=None):
    none = np.zeros((0, 4))
    return Sample("a", path, "a", *(size or read_image_size(path)), none, none[:, 0], none[:, 0], none)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_an_exif_rotated_image_is_read_upright(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"é a{suffix}"
    Image.fromarray(np.rot90(UPRIGHT, turns)).save(path, exif=exif)
    assert read_image_size(path) == (40, 24)
    assert np.abs(read_image(make_sample(path))[..., ::-1] - UPRIGHT.astype(int)).mean() < 5
    verify_image(make_sample(path))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_other_color_modes_become_three_bytes(tmp_path, mode, name):
    gray = Image.new("I;16", (9, 5), 204 * 257) if mode == "I;16" else Image.new("RGB", (9, 5), (204,) * 3)
    gray.convert(mode).save(tmp_path / name)
    image = read_image(make_sample(tmp_path / name))
    assert image.dtype == np.uint8
    assert np.array_equal(image, np.full((5, 9, 3), 204))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("kept_fraction", [0, 0.005, 0.5, 0.97])
@pytest.mark.parametrize("reader", [read_image, verify_image])
def test_a_truncated_image_is_rejected(tmp_path, suffix, kept_fraction, reader):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(ReproError, match=rf"a\{suffix}: .*truncated"):
        reader(make_sample(path, (64, 64)))


def test_an_image_of_another_size_than_its_labels_is_rejected(tmp_path):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.png")
    with pytest.raises(ReproError, match="is 40 x 24, but its labels are for 24 x 40"):
        read_image(make_sample(tmp_path / "a.png", (24, 40)))


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_huge_image_is_rejected_from_its_header(tmp_path, side):
    path = tmp_path / "a.bmp"
    Image.fromarray(UPRIGHT).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:18] + struct.pack("<ii", side, side) + content[26:])
    with pytest.raises(ReproError, match="pixels, and the limit is 80,000,000"):
        read_image_size(path)


def write_jpeg(path, **options):
    noise = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path, quality=95, **options)
    return path.read_bytes()


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    "fill", [bytes(40_000), b"\xff" * 4096, np.random.default_rng(1).bytes(4096)], ids=["zeros", "ones", "random"]
)
def test_overwritten_jpeg_data_changes_the_digest_and_is_rejected(tmp_path, options, fill):
    content = write_jpeg(path := tmp_path / "a.jpg", **options)
    intact_digest = compute_image_digest(path)
    path.write_bytes(content[:20_000] + fill + content[20_000 + len(fill) :])
    assert compute_image_digest(path) != intact_digest
    for reader in (read_image, verify_image):
        with pytest.raises(ReproError, match=r"a\.jpg: the image is truncated or corrupt"):
            reader(make_sample(path))


def test_verification_finds_corruption_that_has_no_zero_run_or_marker(tmp_path):
    content = write_jpeg(path := tmp_path / "a.jpg")
    path.write_bytes(content[:20_000] + b"text" * 5000 + content[40_000:])
    with pytest.raises(ReproError, match="Corrupt JPEG data"):
        verify_image(make_sample(path))


@pytest.mark.parametrize(
    "ending", [b"", bytes(900) + b"\xff\xd9", b"\xff\xd9" + bytes(900)], ids=["none", "padded", "trailer"]
)
def test_a_complete_scan_is_read_whatever_follows_it(tmp_path, ending):
    content = write_jpeg(path := tmp_path / "a.jpg")
    expected = decode_image(path)
    path.write_bytes(content[:-2] + ending)
    verify_image(make_sample(path))
    assert np.array_equal(decode_image(path), expected)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_the_zero_runs_of_a_flat_jpeg_are_not_corruption(tmp_path, mode):
    Image.new("RGB", (640, 640), (90,) * 3).convert(mode).save(path := tmp_path / "a.jpg", optimize=True)
    assert bytes(256) in path.read_bytes()
    verify_image(make_sample(path))
    assert np.abs(decode_image(path).astype(int) - 90).max() <= 2


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        ("a.png", "uint16", 1),
        ("a.png", "uint16", 3),
        ("a.tif", "uint16", 1),
        ("a.tif", "int16", 1),
        ("a.tif", "float32", 1),
        ("a.tif", "float32", 3),
        ("a.tif", "float32", 4),
        ("a.tif", "float64", 1),
    ],
)
def test_a_thermal_image_keeps_its_contrast(tmp_path, name, dtype, channels):
    ramp = np.tile(np.arange(256), (8, 1))[..., None]
    cv2.imwrite(tmp_path / name, (7400 + ramp.repeat(channels, 2)).astype(dtype))
    assert np.array_equal(read_image(make_sample(tmp_path / name)), ramp.repeat(3, 2))


@pytest.mark.parametrize(
    ("dtype", "invalid", "count"),
    [("uint16", 65535, 3), ("uint16", 0, 3000), ("float32", np.nan, 3000), ("float32", -3.4e38, 3000)],
)
def test_hot_pixels_and_no_data_do_not_flatten_an_image(dtype, invalid, count):
    image = np.tile(np.arange(7400, 7500), (100, 1)).astype(dtype)
    image.flat[:count] = invalid
    assert np.ptp(scale_to_uint8(image)[-1]) >= 125


@given(numpy_strategies.arrays(numpy_strategies.floating_dtypes() | numpy_strategies.integer_dtypes(), 12))
def test_scaling_preserves_the_order_of_finite_values(values):
    scaled, is_finite = scale_to_uint8(values), np.isfinite(values)
    assert scaled.dtype == np.uint8
    assert (np.diff(scaled[is_finite][np.argsort(values[is_finite])].astype(int)) >= 0).all()
