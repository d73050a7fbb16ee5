"""The intrinsic parameters of one camera, with projection and unprojection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from egp3d.errors import InputError
from egp3d.geometry import lens as optics
from egp3d.utils.arrays import Array, set_readonly, validate_finite

_REQUIRED_KEYS = ("width", "height", "fx", "fy", "cx", "cy")


@dataclass(frozen=True)
class Intrinsics:
    """A camera model. Integer pixel coordinates are pixel centres.

    `brown` takes up to 8 terms in OpenCV's order (k1, k2, p1, p2, k3, k4, k5, k6), and
    `fisheye` the 4 Kannala-Brandt terms.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: str = "brown"
    distortion: Sequence[float] = ()

    def __post_init__(self) -> None:
        width, height, fx, fy, cx, cy = (float(validate_finite(name, getattr(self, name))) for name in _REQUIRED_KEYS)
        distortion = tuple(validate_finite("distortion", np.ravel(self.distortion), 1).tolist())
        if min(width, height) < 1 or width % 1 or height % 1:
            raise InputError(f"The image size is {self.width}x{self.height}. Give it in whole pixels, above zero.")
        if min(fx, fy) <= 0:
            raise InputError(f"The focal lengths are {self.fx} and {self.fy}. Give them in pixels, above zero.")
        lens = str(self.lens).strip().lower()
        if lens not in ("brown", "fisheye"):
            raise InputError(f"Unknown lens model {self.lens!r}. Use 'brown' or 'fisheye'.")
        if len(distortion) > 8 or (lens == "fisheye" and len(distortion) not in (0, 4)):
            raise InputError(
                f"The {lens} lens has {len(distortion)} distortion terms. Give up to 8, or 4 for a fisheye."
            )
        vars(self).update(
            width=int(width), height=int(height), fx=fx, fy=fy, cx=cx, cy=cy, lens=lens, distortion=distortion
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that rig.json and frame.json store for one camera."""
        return {
            "width": self.width,
            "height": self.height,
            "fx": self.fx,
            "fy": self.fy,
            "cx": self.cx,
            "cy": self.cy,
            "lens": self.lens,
            "distortion": self.distortion,
        }

    @classmethod
    def from_dict(cls, data: object, name: str) -> "Intrinsics":
        """Read the keys that `to_dict` writes, and ignore any others. `name` identifies the camera in errors."""
        if not isinstance(data, Mapping):
            raise InputError(f'The "{name}" camera is missing. Add its width, height, fx, fy, cx and cy.')
        values = {key: value for key, value in data.items() if value not in (None, "")}
        if missing_keys := [key for key in _REQUIRED_KEYS if key not in values]:
            raise InputError(f'The "{name}" camera has no {" or ".join(missing_keys)}. Add it from the calibration.')
        width, height, fx, fy, cx, cy = (values[key] for key in _REQUIRED_KEYS)
        return cls(width, height, fx, fy, cx, cy, values.get("lens", "brown"), values.get("distortion", ()))

    @property
    def lens_parameters(self) -> optics.LensParameters:
        """The parameters of the projection formula, with no limit on the radius."""
        terms = (*self.distortion, *[0.0] * 8)[:8]
        if self.lens == "fisheye":
            k1, k2, k3, k4 = terms[:4]
            d1 = d2 = d3 = p1 = p2 = 0.0
        else:
            k1, k2, p1, p2, k3, d1, d2, d3 = terms
            k4 = 0.0
        is_fisheye = int(self.lens == "fisheye")
        return optics.LensParameters(
            self.fx, self.fy, self.cx, self.cy, k1, k2, k3, k4, d1, d2, d3, p1, p2, is_fisheye, np.inf
        )

    @cached_property
    def bounded_lens_parameters(self) -> optics.LensParameters:
        """`lens_parameters`, limited to the radius within which the distortion is invertible."""
        ray_radii, _ = optics.build_radial_table(self.lens_parameters)
        return self.lens_parameters._replace(max_radius_squared=float(ray_radii[-1]) ** 2)

    def resize(self, width: int, height: int) -> "Intrinsics":
        """Return the intrinsics of the same field of view, resampled to `width` by `height` pixels."""
        scale_x = width / self.width
        scale_y = height / self.height
        cx = (self.cx + 0.5) * scale_x - 0.5
        cy = (self.cy + 0.5) * scale_y - 0.5
        return replace(self, width=width, height=height, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy)

    def upscale(self, factor: int) -> "Intrinsics":
        """Return the intrinsics of a grid with `factor` times as many pixels along each side."""
        return self.resize(self.width * factor, self.height * factor)

    def crop(self, left: int, top: int, width: int, height: int) -> "Intrinsics":
        """Return the intrinsics of a window whose top left pixel is (`left`, `top`)."""
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top)

    def project(self, points: ArrayLike) -> Array:
        """Map (..., 3) points to (..., 2) pixels; NaN behind the camera and beyond the lens model."""
        x, y, z = np.moveaxis(np.asarray(points, np.float64), -1, 0)
        with np.errstate(all="ignore"):
            u, v, is_valid = optics.project(x, y, z, self.bounded_lens_parameters, self.lens == "fisheye")
        return np.where(is_valid[..., None], np.stack([u, v], -1), np.nan)

    def get_rays(self) -> Array:
        """Return the (2, H, W) float32 x/z and y/z of each pixel; NaN where the lens model cannot be inverted."""
        return _compute_rays(self)

    def unproject_pixels(self, pixels: Array) -> Array:
        """Map (N, 2) pixels to (N, 3) points at z = 1; NaN where the lens model cannot be inverted."""
        u, v = np.asarray(pixels, np.float64).T
        x, y = optics.unproject(u, v, self.bounded_lens_parameters)
        return np.column_stack([x, y, x * 0 + 1])

    def unproject(self, depth_m: Array) -> Array:
        """Map (H, W) depth to (H, W, 3) camera-frame points; holes stay NaN."""
        x, y = self.get_rays() * depth_m
        return np.stack([x, y, np.where(np.isnan(x), x, depth_m)], -1)


@lru_cache(maxsize=4)
def _compute_rays(camera: Intrinsics) -> Array:
    rays = np.empty((2, camera.height, camera.width), np.float32)
    u = np.arange(camera.width, dtype=float)
    v = np.arange(camera.height, dtype=float)[:, None]
    if camera.lens == "brown" and not any(camera.distortion):
        rays[0] = (u - camera.cx) / camera.fx
        rays[1] = (v - camera.cy) / camera.fy
    else:
        for top in range(0, camera.height, 128):
            block_u, block_v = np.broadcast_arrays(u, v[top : top + 128])
            block_rays = optics.unproject(block_u.ravel(), block_v.ravel(), camera.bounded_lens_parameters)
            rays[:, top : top + 128] = block_rays.reshape(2, *block_u.shape)
    return set_readonly(rays)
