"""A dialog that computes a pair of unorganized clouds, and shows them side by side."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QSettings, QSize, Qt
from PySide6.QtWidgets import QDialog, QGridLayout, QHBoxLayout, QSpinBox, QVBoxLayout, QWidget

from egp3d.app import theme
from egp3d.app.background_task import BackgroundTask
from egp3d.app.widgets.banner import ErrorBanner
from egp3d.app.widgets.cloud_save_dialog import ask_for_cloud_output
from egp3d.app.widgets.cloud_view import UP_AXIS_ROTATIONS, CloudView
from egp3d.app.widgets.factories import create_button, create_label
from egp3d.app.widgets.image_view import ImageView
from egp3d.app.widgets.segmented_button import SegmentedButton
from egp3d.geometry.sampling import compute_bounding_sphere
from egp3d.io.point_cloud_writer import write_cloud
from egp3d.utils.filesystem import get_unique_path
from egp3d.utils.progress import ProgressCallback
from egp3d.visualization.point_sprites import ColorMode, PointSprites, build_unorganized_sprites
from egp3d.workflows.cloud_comparison import CloudPair, HullOverlay

_MAX_DRAWN_POINTS = 200_000
_HULL_TITLE = "Hull and colour edges"
_COLOR_EDGE_COLOR = "#ff82dc"

type _SpritesByColorMode = dict[str, PointSprites]


class CloudComparisonDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        settings: QSettings,
        title: str,
        work: Callable[[int, ProgressCallback], CloudPair],
        rate: int = 0,
    ) -> None:
        """`work` computes the pair for a rate. If `rate` is 0, the controls that rerun and save it are hidden."""
        super().__init__(parent)
        self._settings = settings
        self._compute_pair = work
        self._cancel_on_close = True
        self._sprites: list[_SpritesByColorMode] = []
        self.pair: CloudPair | None = None
        self.views = CloudView(), CloudView()
        self.hull_view = ImageView(_HULL_TITLE)
        self.banner = ErrorBanner()
        self.task = BackgroundTask()
        self.note = create_label(role="dim", wrap=True)
        self._titles = [create_label(role="title") for _ in range(3)]
        self.color_mode = SegmentedButton({ColorMode.RGB: "RGB", ColorMode.SHADING: "Shading"})
        self.save_button = create_button("Save...", primary=True)
        self.rate = QSpinBox(minimum=2, maximum=16, value=rate, suffix="\N{MULTIPLICATION SIGN} points")
        self.run_button = create_button("Run again")
        self.up_axis = SegmentedButton({name: name for name in UP_AXIS_ROTATIONS})
        self.setWindowTitle(title)
        self._build_layout()
        for widget in (self.up_axis, self.rate, self.run_button, self.save_button):
            widget.setVisible(bool(rate))

        for leader, follower in (self.views, self.views[::-1]):
            leader.moved.connect(lambda leader=leader, follower=follower: follower.copy_camera_from(leader))
        self.color_mode.changed.connect(self._show_sprites)
        self.up_axis.changed.connect(self._reset_camera)
        self.run_button.clicked.connect(self._start_job)
        self.save_button.clicked.connect(self._save_dense_cloud)
        self.task.failed.connect(self.banner.report)
        self.task.status_message.connect(self.note.setText)
        self.task.changed.connect(self._update_controls)
        self._start_job()

    def done(self, result: int) -> None:
        self.task.stop(cancel=self._cancel_on_close)
        super().done(result)

    def _build_layout(self) -> None:
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(self.screen().availableSize().boundedTo(QSize(1200, 600)))
        self._grid = QGridLayout()
        footer = QHBoxLayout()
        column = QVBoxLayout(self)
        for index, view in enumerate(list[QWidget]([*self.views, self.hull_view])):
            self._grid.addWidget(self._titles[index], 0, index)
            self._grid.addWidget(view, 1, index)
            self._grid.setColumnStretch(index, index < 2)
        self._grid.setRowStretch(1, 1)
        self.hull_view.hide()
        for widget in (self.color_mode, self.up_axis, self.rate, self.run_button):
            footer.addWidget(widget)
        footer.addStretch()
        footer.addWidget(self.task, 1)
        footer.addWidget(self.save_button)
        column.addWidget(self.banner)
        column.addLayout(self._grid, 1)
        column.addWidget(self.note)
        column.addLayout(footer)

    def _start_job(self) -> None:
        rate = self.rate.value()
        self._cancel_on_close = True

        def compute_sprites(progress: ProgressCallback) -> tuple[CloudPair, list[_SpritesByColorMode]]:
            pair = self._compute_pair(rate, progress)
            clouds = list(pair.clouds.values())
            center, radius = compute_bounding_sphere(clouds[0].points)
            return pair, [build_unorganized_sprites(cloud, center, radius, _MAX_DRAWN_POINTS) for cloud in clouds]

        self.banner.hide()
        self.task.start("Computing", compute_sprites, lambda result: self._show_pair(*result))

    def _update_controls(self) -> None:
        self.run_button.setEnabled(not self.task.busy)
        self.save_button.setEnabled(self.pair is not None and not self.task.busy)
        if self.pair is None:
            for view in self.views:
                view.show_sprites(None, "Computing\N{HORIZONTAL ELLIPSIS}" if self.task.busy else "Nothing to show")

    def _show_pair(self, pair: CloudPair, sprites: list[_SpritesByColorMode]) -> None:
        is_first_pair = self.pair is None
        self.pair = pair
        self._sprites = sprites
        for title, (name, cloud) in zip(self._titles, pair.clouds.items(), strict=False):
            text = f"{name}: {len(cloud):,} points"
            if len(cloud) > _MAX_DRAWN_POINTS:
                text += f" ({_MAX_DRAWN_POINTS:,} drawn)"
            title.setText(text)
        self.note.setText(pair.note)
        self.color_mode.setVisible(ColorMode.RGB in sprites[0])
        self._show_sprites()
        if is_first_pair:
            self._reset_camera()
        if pair.outline:
            self._show_hulls(pair.outline)

    def _reset_camera(self) -> None:
        for view in self.views:
            view.set_up_axis(self.up_axis.value)
        if self._sprites:
            self.views[0].look_at(self._sprites[0][ColorMode.SHADING].points)

    def _show_sprites(self) -> None:
        for view, sprites in zip(self.views, self._sprites, strict=False):
            view.show_sprites(sprites.get(self.color_mode.value, sprites[ColorMode.SHADING]))

    def _show_hulls(self, overlay: HullOverlay) -> None:
        self._titles[2].setText(_HULL_TITLE)
        self._grid.setColumnStretch(2, 1)
        self.hull_view.show()
        self.hull_view.show_image(overlay.image // 2)
        self.hull_view.mark(overlay.edges, _COLOR_EDGE_COLOR, 3)
        for hull, color in (overlay.sensor_hull, theme.ACCENT), (overlay.fitted_hull, theme.GOOD):
            self.hull_view.trace(np.vstack([hull, hull[:1]]), color)
        self.hull_view.zoom_to(overlay.fitted_hull)

    def _save_dense_cloud(self) -> None:
        if self.pair is None:
            return
        output = ask_for_cloud_output(self, self._settings, "Save", f"{self.windowTitle()}-dense", has_grid=False)
        if output is None:
            return
        requested_path, options = output
        path = get_unique_path(requested_path)
        _, cloud = self.pair.clouds.values()
        self._cancel_on_close = False
        self.task.start(
            "Saving",
            lambda progress: write_cloud(cloud, path, options, lambda done: progress(done, len(cloud))),
            lambda _: self.note.setText(f"Saved {path.name}"),
        )
