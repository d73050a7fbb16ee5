"""Heat maps of plane-fit residuals."""

from collections.abc import Sequence

import cv2
import numpy as np

from egp3d.calibration.depth_quality import Region
from egp3d.core.frame import Frame
from egp3d.utils.arrays import Array
from egp3d.visualization.colormap import DIVERGING_COLORMAP, apply_colormap, compute_depth_range

_FONT = cv2.FONT_HERSHEY_SIMPLEX


def compute_residual_limit_mm(residuals_mm: Array) -> float:
    """Return a colour limit that saturates about 1% of the residuals, to two significant digits."""
    magnitudes = np.abs(residuals_mm[np.isfinite(residuals_mm)])
    return float(f"{max(np.percentile(magnitudes, 99), 0.1):.2g}") if len(magnitudes) else 1.0


def colorize_residuals(residuals_mm: Array, limit_mm: float) -> Array:
    """Return RGB from blue at `-limit_mm` (nearer) through white to red (farther), and black for NaN."""
    return apply_colormap(residuals_mm, DIVERGING_COLORMAP, -limit_mm, limit_mm)


def render_residual_map(frame: Frame, region: Region, residuals_mm: Array, limit_mm: float) -> Array:
    """Return the frame's depth in grey with the region's residuals over it, as RGB at the residuals' resolution."""
    rows, _ = region.to_slices(frame.depth.shape)
    scale = residuals_mm.shape[0] // (rows.stop - rows.start)
    near_m, far_m = compute_depth_range(frame)
    gray = np.nan_to_num(np.interp(frame.depth, (near_m, far_m), (120, 55))).astype(np.uint8)
    image = np.dstack([gray.repeat(scale, 0).repeat(scale, 1)] * 3)
    image[region.to_slices(frame.depth.shape, scale)] = colorize_residuals(residuals_mm, limit_mm)
    return image


def render_residual_figure(maps: Sequence[tuple[str, Array]], limit_mm: float) -> Array:
    """Return titled RGB residual maps side by side, above a labelled colour bar."""
    height, width = max(image.shape[:2] for _, image in maps)
    factor = -(-400 // width)  # wide enough for the titles
    panels = []
    for title, image in maps:
        resized = cv2.resize(image, (width * factor, height * factor), interpolation=cv2.INTER_NEAREST)
        panel = cv2.copyMakeBorder(resized, 32, 8, 4, 4, cv2.BORDER_CONSTANT)
        panels.append(cv2.putText(panel, title, (8, 22), _FONT, 0.6, (255, 255, 255), 1, cv2.LINE_AA))
    figure = np.hstack(panels)
    bar = colorize_residuals(np.tile(np.linspace(-limit_mm, limit_mm, figure.shape[1]), (28, 1)), limit_mm)
    cv2.putText(bar, f"-{limit_mm:g} mm", (8, 20), _FONT, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
    label = f"+{limit_mm:g} mm"
    label_width = cv2.getTextSize(label, _FONT, 0.6, 1)[0][0]
    cv2.putText(bar, label, (bar.shape[1] - label_width - 8, 20), _FONT, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
    return np.vstack([figure, bar])
