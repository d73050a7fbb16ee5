"""Reading depth, infrared and color images, and encoding PNG files."""

import csv
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from egp3d.core.rig import MAX_COLOR_PIXELS, MAX_DEPTH_PIXELS
from egp3d.errors import InputError
from egp3d.utils.arrays import Array, set_readonly
from egp3d.utils.filesystem import add_path_to_errors

_DAMAGED_MESSAGE = "This is not an image, or it is damaged. Copy or export it again."


def read_color(path: Path) -> Array:
    """Return (H, W, 3) uint8 RGB as the sensor laid it out: an EXIF orientation would not match the intrinsics."""
    return read_image(path, MAX_COLOR_PIXELS, rgb=True)


def read_depth(path: Path) -> Array:
    """Return the (H, W) stored values of a depth image, unscaled: integers of 16 bits or more, or floats."""
    if reader := _DEPTH_READERS.get(path.suffix.lower()):
        with add_path_to_errors(path):
            values = reader(path)
    else:
        values = read_image(path, MAX_DEPTH_PIXELS)
    if values.ndim == 3 and values.itemsize > 1 and _has_identical_channels(values):
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "iuf" or values.itemsize < 2:
        raise InputError(
            f"{path}: This is not raw depth. Expected one channel of 16-bit or floating-point values; got shape "
            f"{values.shape} and dtype {values.dtype}. Save the sensor's values, not a colorized preview."
        )
    return values


def read_image(path: Path, max_pixels: int, rgb: bool = False) -> Array:
    """Decode a PNG, JPEG, TIFF, BMP or PNM file of up to `max_pixels`, as stored or converted to 8-bit `rgb`."""
    # Pillow gives the size before decoding and refuses a truncated file; OpenCV does neither.
    from PIL import Image

    with add_path_to_errors(path), warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            with path.open("rb") as stream, Image.open(stream, formats=["PNG", "JPEG", "TIFF", "BMP", "PPM"]) as image:
                _check_image_size(image.width, image.height, max_pixels)
                if rgb and image.mode.startswith(("I", "F")):
                    raise InputError("This is not an 8-bit colour image. Check that depth and colour are not swapped.")
                if image.format == "PPM" and image.mode.startswith("I"):  # Pillow would rescale it by its maxval
                    return _decode_with_opencv(path)
                return set_readonly(np.asarray(image.convert("RGB") if rgb and image.mode != "RGB" else image))
        except Image.DecompressionBombError:
            raise InputError(f"The image is over the limit of {max_pixels:,} pixels. Use a smaller one.") from None
        except (OSError, SyntaxError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(_DAMAGED_MESSAGE) from error


def encode_png(image: Array) -> bytes:
    """Return the PNG file of an (H, W) uint8 or uint16 image, or of an (H, W, 3) RGB image."""
    return cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()


def _check_image_size(width: int, height: int, max_pixels: int = MAX_DEPTH_PIXELS) -> None:
    if width * height > max_pixels:
        raise InputError(f"The image is {width}x{height}, over the limit of {max_pixels:,} pixels. Use a smaller one.")


def _has_identical_channels(image: Array) -> bool:
    """Renderers store depth in each of R, G and B."""
    channels = np.moveaxis(image, 2, 0)
    return len(channels) in (1, 3, 4) and all(np.array_equal(channels[0], each, True) for each in channels[1:3])


def _decode_with_opencv(path: Path) -> Array:
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise InputError(_DAMAGED_MESSAGE)
    return image


def _read_tiff(path: Path) -> Array:
    """OpenCV decodes the sample formats that Pillow does not, such as float64. Pillow reads the size first."""
    from PIL import TiffImagePlugin

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            header = stream.read(8)
            is_big_tiff = b"+" in header[2:4]
            tags = TiffImagePlugin.ImageFileDirectory_v2(header + stream.read(8) if is_big_tiff else header)
            stream.seek(tags.next)
            tags.load(stream)
            width = int(tags[TiffImagePlugin.IMAGEWIDTH])
            height = int(tags[TiffImagePlugin.IMAGELENGTH])
        except Exception as error:
            raise InputError(_DAMAGED_MESSAGE) from error
    _check_image_size(width, height)
    return _decode_with_opencv(path)


def _read_exr(path: Path) -> Array:
    import OpenEXR

    path.stat()  # OpenEXR would report a missing file as a damaged one
    try:
        with OpenEXR.File(str(path), header_only=True) as file:
            top_left, bottom_right = file.header()["dataWindow"]
            _check_image_size(*(int(end) - int(start) + 1 for start, end in zip(top_left, bottom_right, strict=True)))
        with OpenEXR.File(str(path)) as file:
            channels: dict[str, Array] = {name: channel.pixels for name, channel in file.channels().items()}
    except InputError:
        raise
    except Exception as error:
        raise InputError(_DAMAGED_MESSAGE) from error
    depth_names = [name for name in channels if name.rpartition(".")[2].lower() in ("z", "depth")] or list(channels)
    if len(depth_names) != 1:
        raise InputError(f"Expected one channel, or one named Z; got {', '.join(channels)[:200]}.")
    return channels[depth_names[0]]


def _read_npy(path: Path) -> Array:
    try:
        values = np.squeeze(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError) as error:
        raise InputError("This is not a numeric NPY array, or it is damaged. Save it again.") from error
    if values.ndim < 2 or values.shape[2:] > (4,) or values.ndim > 3:
        raise InputError(f"Expected a depth image of shape (height, width); got {values.shape}.")
    _check_image_size(values.shape[1], values.shape[0])
    return np.array(values)


def _read_viewer_snapshot(path: Path) -> Array:
    """Read the headerless Z16 image that RealSense Viewer saves, whose size is in NAME_metadata.csv."""
    metadata_path = path.with_name(f"{path.stem}_metadata.csv")
    if not metadata_path.is_file():
        raise InputError(f"A .raw file has no size of its own. Keep {metadata_path.name} beside it.")
    lines = metadata_path.read_text("utf-8-sig", errors="replace").lower().replace(";", ",").splitlines()
    metadata = {row[0].strip(): row[1].strip() for row in csv.reader(lines) if len(row) > 1}
    if metadata.get("format", "z16") != "z16":
        raise InputError(f"Expected the depth format Z16 in {metadata_path.name}; got {metadata['format'].upper()}.")
    try:
        width = int(metadata["resolution x"])
        height = int(metadata["resolution y"])
    except (KeyError, ValueError):
        raise InputError(f'{metadata_path.name} needs integer "Resolution x" and "Resolution y" rows.') from None
    _check_image_size(width, height)
    if min(width, height) < 1 or path.stat().st_size != 2 * width * height:
        raise InputError(f"Expected {2 * width * height:,} bytes for {width}x{height}; got {path.stat().st_size:,}.")
    return np.fromfile(path, "<u2").reshape(height, width)


# Files with any other extension are decoded by `read_image`.
_DEPTH_READERS: dict[str, Callable[[Path], Array]] = {
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".exr": _read_exr,
    ".npy": _read_npy,
    ".raw": _read_viewer_snapshot,
}
