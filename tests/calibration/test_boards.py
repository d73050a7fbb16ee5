import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egp3d import Board, Egp3dError
from egp3d.calibration.detection import diagnose_detection_failure, find_board
from egp3d.calibration.views import detect_board_pair
from egp3d.cli import main
from egp3d.geometry.transforms import apply_transform, make_transform
from tests.support.synthetic_boards import BROWN, CHESS, render_board
from tests.support.synthetic_scenes import make_intrinsics

CHARUCO = Board.parse("charuco:8x6:40mm:30mm:DICT_4X4_50")
CAMERA_FROM_BOARD = make_transform((0.01, -0.02, 0.6), (0.2, -0.3, 0.1))


def render_gray(board, camera=BROWN.depth, pose=CAMERA_FROM_BOARD, **options):
    return render_board(board, camera, pose, **options).color[..., 0]


def compute_corner_errors(board, detection, camera, pose):
    expected = camera.project(apply_transform(pose, board.corners))
    return min(
        (detection.pixels - order[detection.ids] for order in (expected, expected[::-1])),
        key=lambda residuals: np.abs(residuals).sum(),
    )


@given(st.integers(3, 20), st.integers(3, 20), st.integers(50, 999), st.booleans())
def test_board_name_round_trips(columns, rows, tenths, is_charuco):
    board = Board(columns, rows, tenths / 1e4, round(0.7 * tenths) / 1e4 * is_charuco, "DICT_5X5_250" * is_charuco)
    assert Board.parse(str(board)) == Board.parse(str(board).upper().replace(":", " : ")) == board


def test_parse_accepts_units_and_decimal_commas():
    assert Board.parse("chessboard:5x7:2,54cm") == Board.parse("chessboard:5x7:1in") == Board(5, 7, 0.0254)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("chessboard:5x7:30", "not a board"),
        ("charuco:8x6:40mm", "not a board"),
        ("chessboard:2x7:30mm", "3 to 40"),
        ("chessboard:5x7:30m", "expected 3 to 500 mm"),
        ("charuco:8x6:30mm:40mm:DICT_4X4_50", "square first"),
        ("charuco:8x6:40mm:30mm:DICT_9", "Unknown marker"),
        ("charuco:14x9:40mm:30mm:DICT_4X4_50", "needs 63 markers"),
    ],
)
def test_parse_names_cause_for_invalid_board(name, cause):
    with pytest.raises(Egp3dError, match=cause):
        Board.parse(name)


@pytest.mark.parametrize("name", ["chessboard:8x5:28mm", "charuco:14x9:40.3mm:30mm:DICT_5X5_250"])
def test_board_pdf_is_true_to_scale(name, tmp_path):
    import pypdfium2

    assert main(["board", name, "-o", str(tmp_path / "a.pdf")]) == 0
    with pypdfium2.PdfDocument(tmp_path / "a.pdf") as document:
        page = np.array(document[0].render(scale=4 * 25.4 / 72).to_pil().convert("RGB"))  # 4 pixels a millimetre
    board = Board.parse(name)
    detection = find_board(page, board)
    assert len(detection.ids) == len(board.corners)
    pixels_per_meter = np.linalg.norm(
        np.linalg.lstsq(board.corners + np.array([0, 0, 1]), detection.pixels)[0][:2], axis=1
    )
    np.testing.assert_allclose(pixels_per_meter, 4000, rtol=0.0015)  # the renderer rounds the page to whole pixels
    assert main(["board", name, "-o", str(tmp_path / "a.pdf")]) == 1


@pytest.mark.parametrize("board", [CHESS, CHARUCO])
def test_find_board_handles_dim_16_bit_image_with_highlights(board):
    image = np.interp(render_gray(board), (28, 228), (60, 400)).round().astype(np.uint16)
    image[30:36, 40:46] = image[206:208, 270:272] = 65535
    assert len(find_board(image, board).ids) == len(board.corners)


def test_board_invisible_in_infrared_suggests_laser_print():
    color = render_board(CHESS, BROWN.color, CAMERA_FROM_BOARD)
    blank = np.where(np.isfinite(render_board(CHESS, BROWN.depth, CAMERA_FROM_BOARD).depth), 900, 300).astype(np.uint16)
    detection = detect_board_pair("a", CHESS, blank, color.color)
    assert detection.view is None
    assert re.search("seen in colour, not in IR.*laser print", detection.failure_message)


def test_small_blurred_squares_give_chessboard_corners_but_no_markers():
    camera, pose = make_intrinsics(320, 240, 300), make_transform((0, 0, 1.0), (0.05, 0.05, 0.1))  # 12 px squares
    detection = find_board(render_gray(CHESS, camera, pose, blur_px=1.3), CHESS)
    assert np.abs(compute_corner_errors(CHESS, detection, camera, pose)).max() < 0.2
    infrared = render_gray(CHARUCO, camera, pose, blur_px=1.3)
    message = detect_board_pair("a", CHARUCO, infrared, render_board(CHARUCO, BROWN.color, pose).color).failure_message
    assert "move closer or use larger squares" in message.lower()


def test_diagnosis_names_mirrored_image():
    mirrored = np.ascontiguousarray(render_gray(CHARUCO)[:, ::-1])
    assert find_board(mirrored, CHARUCO) is None
    assert "mirrored" in diagnose_detection_failure(mirrored, CHARUCO)


def test_diagnosis_names_transposed_board_size():
    other = Board.parse("charuco:6x8:40mm:30mm:DICT_4X4_50")
    assert find_board(render_gray(CHARUCO), other) is None
    assert str(CHARUCO) in diagnose_detection_failure(render_gray(CHARUCO), other)


@pytest.mark.parametrize("layout", ["legacy", "new"])
def test_find_board_identifies_both_charuco_layouts(layout):
    detection = find_board(render_gray(CHARUCO, legacy=layout == "legacy"), CHARUCO)
    assert (len(detection.ids), detection.layout) == (35, layout)


@pytest.mark.parametrize("scale", [1, 2, 5])
def test_corners_have_no_half_pixel_shift(scale):
    image = cv2.resize(render_gray(CHARUCO), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    detection = find_board(image, CHARUCO)
    residuals = (
        detection.pixels
        - BROWN.depth.upscale(scale).project(apply_transform(CAMERA_FROM_BOARD, CHARUCO.corners))[detection.ids]
    )
    assert len(residuals) == 35
    assert np.abs(residuals.mean(0)).max() < 0.1


def test_illumination_gradient_does_not_shift_corners():
    image = render_gray(CHESS) * np.exp(np.linspace(0, 5, BROWN.depth.width))
    residuals = compute_corner_errors(CHESS, find_board(image.astype(np.uint16), CHESS), BROWN.depth, CAMERA_FROM_BOARD)
    assert np.abs(residuals.mean(0)).max() < 0.03


@pytest.mark.parametrize("shape", [(1, 1), (5, 700), (200, 200)])
@pytest.mark.parametrize("board", [CHESS, CHARUCO])
def test_blank_image_gives_no_detection(board, shape):
    image = np.zeros(shape, np.uint16)
    assert (
        "No board is detected" in detect_board_pair("a", board, image, np.zeros((*shape, 3), np.uint8)).failure_message
    )


def test_real_charuco_board_is_detected_in_both_images(shared):
    directory = shared / "data/calibration/azure-kinect-charuco"
    infrared, color = cv2.imread(str(directory / "ir-0.png"), -1), cv2.imread(str(directory / "color-0.jpg"))
    detection = detect_board_pair("0", Board.parse("charuco:14x9:40mm:30mm:DICT_5X5_250"), infrared, color)
    assert len(detection.color.ids) == 104
    assert len(detection.infrared.ids) > 85
