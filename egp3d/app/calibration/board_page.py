"""The wizard's first page: selecting the board, and saving it as a PDF."""

from enum import StrEnum

from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QHBoxLayout, QSpinBox, QWidget

from egp3d.app.background_task import BackgroundTask
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.file_dialog import ask_for_save_path
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.calibration.board import DICTIONARIES, Board
from egp3d.errors import InputError
from egp3d.utils.filesystem import get_unique_path

_SETTINGS_KEY = "board"
_DEFAULT_BOARD = "chessboard:8x5:28mm"  # fits A4 and Letter
_LENS_LABELS = {"auto": "As the camera reports", "brown": "Brown", "fisheye": "Fisheye"}
_PREVIEW_SQUARE_PX = 64
_PRINTING_ADVICE = (
    "Print at 100% on a laser printer: ink is often clear in infrared. Glue the sheet to something flat, then measure "
    "a row of squares and correct the size here. A chessboard suits small infrared images best. A ChArUco board also "
    "works when part of it is out of view."
)


class BoardType(StrEnum):
    CHESSBOARD = "chessboard"
    CHARUCO = "charuco"


class BoardPage(QWidget):
    changed = Signal()

    def __init__(self, settings: QSettings, task: BackgroundTask) -> None:
        super().__init__()
        self._settings = settings
        self._task = task
        self.board: Board | None = None  # None while the fields are invalid

        self.type_selector = SegmentedButton({BoardType.CHESSBOARD: "Chessboard", BoardType.CHARUCO: "ChArUco"})
        self.column_count = QSpinBox(minimum=4, maximum=41)
        self.row_count = QSpinBox(minimum=4, maximum=41)
        self.square_size = QDoubleSpinBox(suffix=" mm", decimals=2, minimum=1, maximum=500)
        self.marker_size = QDoubleSpinBox(suffix=" mm", decimals=2, minimum=1, maximum=500)
        self.dictionary = QComboBox()
        self.dictionary.addItems(DICTIONARIES)
        self.lens = QComboBox()
        for lens, label in _LENS_LABELS.items():
            self.lens.addItem(label, lens)
        self.pdf_button = create_button("Save a PDF to print...")
        self._status_label = create_label(role="dim", wrap=True)
        self._status_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._preview = ImageView("The board")
        self._form = QFormLayout()
        self._build_layout()

        try:
            self._set_fields(Board.parse(str(settings.value(_SETTINGS_KEY, _DEFAULT_BOARD))))
        except InputError:
            self._set_fields(Board.parse(_DEFAULT_BOARD))
        for spin_box in (self.column_count, self.row_count, self.square_size, self.marker_size):
            spin_box.valueChanged.connect(self._update_board)
        self.type_selector.changed.connect(self._update_board)
        self.dictionary.currentIndexChanged.connect(self._update_board)
        self.pdf_button.clicked.connect(self._save_pdf)
        self._update_board()

    def _build_layout(self) -> None:
        self._form.addRow("Type", self.type_selector)
        self._form.addRow("Squares across", self.column_count)
        self._form.addRow("Squares down", self.row_count)
        self._form.addRow("Square size", self.square_size)
        self._form.addRow("Marker size", self.marker_size)
        self._form.addRow("Dictionary", self.dictionary)
        self._form.addRow("Lens model", self.lens)
        for widget in (self._status_label, self.pdf_button, create_label(_PRINTING_ADVICE, "dim", wrap=True)):
            self._form.addRow(widget)
        layout = QHBoxLayout(self)
        layout.setSpacing(16)
        layout.addLayout(self._form, 1)
        layout.addWidget(self._preview, 2)

    def _set_fields(self, board: Board) -> None:
        self.type_selector.set_value(BoardType.CHARUCO if board.dictionary else BoardType.CHESSBOARD)
        self.column_count.setValue(board.columns + 1)
        self.row_count.setValue(board.rows + 1)
        self.square_size.setValue(1000 * board.square_m)
        self.marker_size.setValue(1000 * (board.marker_m or 0.75 * board.square_m))
        self.dictionary.setCurrentIndex(DICTIONARIES.index(board.dictionary or "DICT_4X4_100"))

    def _parse_fields(self) -> Board:
        """The fields count squares, and `Board` counts inner corners."""
        columns = self.column_count.value() - 1
        rows = self.row_count.value() - 1
        square_m = self.square_size.value() / 1000
        if self.type_selector.value is BoardType.CHESSBOARD:
            return Board(columns, rows, square_m)
        marker_m = self.marker_size.value() / 1000
        return Board(columns, rows, square_m, marker_m, DICTIONARIES[self.dictionary.currentIndex()])

    def _update_board(self) -> None:
        for widget in (self.marker_size, self.dictionary):
            self._form.setRowVisible(widget, self.type_selector.value is BoardType.CHARUCO)
        try:
            self.board = self._parse_fields()
        except InputError as error:
            self.board = None
            self._status_label.setText(str(error))
        else:
            self._status_label.setText(f"On the command line: {self.board}")
            self._settings.setValue(_SETTINGS_KEY, str(self.board))
        self._preview.show_image(self.board.render_pattern(_PREVIEW_SQUARE_PX) if self.board else None)
        self.pdf_button.setEnabled(self.board is not None)
        self.changed.emit()

    def _save_pdf(self) -> None:
        board = self.board
        if board and (selected_path := ask_for_save_path(self, self._settings, "Save the board", "board", ["pdf"])):
            path = get_unique_path(selected_path)
            self._task.start(
                "Saving",
                lambda _: board.save_pdf(path),
                lambda paper: self._status_label.setText(f"Saved {path.name}. Print it at 100% on {paper}."),
            )
