"""Calibration boards: their names, corner coordinates and printed pattern."""

import re
from dataclasses import dataclass
from os import PathLike
from typing import Any

import cv2
import numpy as np

from egp3d.errors import InputError
from egp3d.utils.arrays import Array
from egp3d.utils.filesystem import write_atomically

DICTIONARIES = [
    *(f"DICT_{bits}X{bits}_{count}" for bits in (4, 5, 6, 7) for count in (50, 100, 250, 1000)),
    "DICT_ARUCO_ORIGINAL",
    *(f"DICT_APRILTAG_{family}" for family in ("16H5", "25H9", "36H10", "36H11")),
]
_METERS_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
_LENGTH_PATTERN = r"\d+(?:[.,]\d+)?(?:mm|cm|m|in)"
_NAME_PATTERN = re.compile(
    rf"(?P<type>chessboard|charuco):(?P<columns>\d+)x(?P<rows>\d+):(?P<square>{_LENGTH_PATTERN})"
    rf"(?::(?P<marker>{_LENGTH_PATTERN}):(?P<dictionary>\w+))?"
)
# "A4" is the intersection of A4 and US Letter, so that one page prints on both.
_PAPER_SIZES_MM = {"A4": (210, 279), "A3": (297, 420), "A2": (420, 594), "A1": (594, 841), "A0": (841, 1189)}
_PAGE_MARGIN_MM = 12
_PRINT_PIXELS_PER_MM = 12


@dataclass(frozen=True)
class Board:
    """A chessboard, or a ChArUco board if `dictionary` is set. `columns` and `rows` count inner corners."""

    columns: int
    rows: int
    square_m: float
    marker_m: float = 0.0
    dictionary: str = ""

    def __post_init__(self) -> None:
        if not (min(self.columns, self.rows) >= 3 and max(self.columns, self.rows) <= 40):
            raise InputError(f"The board has {self.columns}x{self.rows} inner corners; expected 3 to 40 per side.")
        if not 0.003 <= self.square_m <= 0.5:
            raise InputError(f"The square size is {1000 * self.square_m:g} mm; expected 3 to 500 mm.")
        if self.dictionary:
            self._validate_markers()

    def _validate_markers(self) -> None:
        if self.dictionary not in DICTIONARIES:
            raise InputError(f"Unknown marker dictionary {self.dictionary}. Use one of {', '.join(DICTIONARIES)}.")
        if not 0.3 * self.square_m <= self.marker_m <= 0.9 * self.square_m:
            raise InputError(
                f"The marker size is {self.marker_m / self.square_m:.0%} of the square size; expected 30 to 90%. "
                "Give the square first."
            )
        marker_count = (self.columns + 1) * (self.rows + 1) // 2
        dictionary_size = len(self.get_marker_dictionary().bytesList)
        if marker_count > dictionary_size:
            raise InputError(
                f"The board needs {marker_count} markers, but {self.dictionary} has {dictionary_size}. "
                "Use a larger dictionary."
            )

    @classmethod
    def parse(cls, name: "str | Board") -> "Board":
        """Parse "chessboard:5x7:30mm" (inner corners) or "charuco:14x9:40mm:30mm:DICT_5X5_250" (squares)."""
        normalized = "".join(str(name).lower().replace("\N{MULTIPLICATION SIGN}", "x").split())
        match = _NAME_PATTERN.fullmatch(normalized)
        if not match or (match["type"] == "charuco") != bool(match["dictionary"]):
            raise InputError(
                f"{name!r} is not a board. Give chessboard:5x7:30mm (inner corners, square), or "
                "charuco:14x9:40mm:30mm:DICT_5X5_250 (squares, square, marker, dictionary)."
            )
        columns, rows = int(match["columns"]), int(match["rows"])
        square_m = _parse_length_m(match["square"])
        if match["type"] == "chessboard":
            return cls(columns, rows, square_m)
        return cls(columns - 1, rows - 1, square_m, _parse_length_m(match["marker"]), match["dictionary"].upper())

    def __str__(self) -> str:
        square = f"{1000 * self.square_m:g}mm"
        if not self.dictionary:
            return f"chessboard:{self.columns}x{self.rows}:{square}"
        return f"charuco:{self.columns + 1}x{self.rows + 1}:{square}:{1000 * self.marker_m:g}mm:{self.dictionary}"

    @property
    def corners(self) -> Array:
        """(N, 3) inner corners in metres, in row-major order, with the board's centre at the origin and z = 0."""
        y, x = np.mgrid[: self.rows, : self.columns].reshape(2, -1)
        return np.asarray(np.column_stack([x - x.mean(), y - y.mean(), np.zeros_like(x)]) * self.square_m)

    def get_marker_dictionary(self) -> Any:
        """Return the `cv2.aruco.Dictionary` of a ChArUco board."""
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, self.dictionary))

    def make_charuco_board(self, legacy: bool = False) -> Any:
        """Return the `cv2.aruco.CharucoBoard`.

        `legacy` selects the layout of OpenCV before 4.6, which differs for an even number of rows of squares.
        """
        size = self.columns + 1, self.rows + 1
        board = cv2.aruco.CharucoBoard(size, self.square_m, self.marker_m, self.get_marker_dictionary())
        board.setLegacyPattern(legacy)
        return board

    def render_pattern(self, square_px: int, legacy: bool = False) -> Array:
        """Return the pattern as an (H, W) uint8 image without a margin, at `square_px` pixels per square."""
        if self.dictionary:
            size = (self.columns + 1) * square_px, (self.rows + 1) * square_px
            return np.asarray(self.make_charuco_board(legacy).generateImage(size))
        squares: Array = np.indices((self.rows + 1, self.columns + 1)).sum(0) % 2 * 255
        return squares.astype(np.uint8).repeat(square_px, 0).repeat(square_px, 1)

    def save_pdf(self, path: str | PathLike[str], *, overwrite: bool = False) -> str:
        """Write a true-to-scale page, and return the name of the smallest paper size that holds it."""
        from PIL import Image, ImageDraw, ImageFont

        pattern_mm = np.array([self.columns + 1, self.rows + 1]) * self.square_m * 1000
        paper = _select_paper(pattern_mm)
        page_mm = np.array(_PAPER_SIZES_MM[paper])
        if pattern_mm[0] > pattern_mm[1]:
            page_mm = page_mm[::-1]
        # Squares are a whole number of pixels, and the page resolution makes up the difference.
        square_px = round(1000 * self.square_m * _PRINT_PIXELS_PER_MM)
        pixels_per_mm = square_px / (1000 * self.square_m)

        page = Image.new("1", (page_mm * pixels_per_mm).astype(int).tolist(), 1)
        pattern = Image.fromarray(self.render_pattern(square_px))
        page.paste(pattern, ((page.width - pattern.width) // 2, (page.height - pattern.height) // 2))
        caption = f"{self}   Print at 100%: the pattern must measure {pattern_mm[0]:g} x {pattern_mm[1]:g} mm"
        caption_position = _PAGE_MARGIN_MM * pixels_per_mm, page.height - 7 * pixels_per_mm
        ImageDraw.Draw(page).text(caption_position, caption, 0, ImageFont.load_default(2.6 * pixels_per_mm))
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            page.save(temporary_path, "PDF", resolution=25.4 * pixels_per_mm, title=str(self))
        return paper


def _parse_length_m(text: str) -> float:
    number = text.rstrip("cimn")
    unit = text.removeprefix(number)
    return round(float(number.replace(",", ".")) * _METERS_PER_UNIT[unit], 9)


def _select_paper(pattern_mm: Array) -> str:
    required_mm = np.sort(pattern_mm) + 2 * _PAGE_MARGIN_MM
    for name, size_mm in _PAPER_SIZES_MM.items():
        if (required_mm <= size_mm).all():
            return name
    raise InputError(f"The board is {pattern_mm[0]:.0f}x{pattern_mm[1]:.0f} mm, too large for A0. Use smaller squares.")
