"""One projection formula for Brown and fisheye lenses, and its inverse.

The forward functions are plain arithmetic, so they serve NumPy, torch and Numba alike.
"""

from typing import NamedTuple

import numpy as np

from egp3d.utils.arrays import Array, Values

# Single-precision constants keep Numba from widening the arithmetic to double.
ONE, HALF = np.float32(1), np.float32(0.5)
THIRD, FIFTH, SEVENTH, NINTH = (np.float32(1 / n) for n in (3, 5, 7, 9))

_MAX_RAY_ANGLE = np.radians(88)  # depth is z, which is undefined for a ray at 90 degrees


class LensParameters(NamedTuple):
    """A rational radial polynomial (k over d) with tangential terms (p), applied to x/z and y/z.

    A fisheye lens applies it to the ray's angle instead.
    """

    fx: Values
    fy: Values
    cx: Values
    cy: Values
    k1: Values
    k2: Values
    k3: Values
    k4: Values
    d1: Values
    d2: Values
    d3: Values
    p1: Values
    p2: Values
    fisheye: Values  # 1 or 0
    max_radius_squared: Values  # (x/z)^2 + (y/z)^2 at which the model folds back on itself


def compute_atan_ratio(r2: Values) -> Values:
    """Return atan(r) / r from r squared: halve the angle three times, then sum the series."""
    ratio = ONE
    for _ in range(3):
        factor = ONE / ((r2 + ONE) ** HALF + ONE)
        r2 = r2 * factor * factor
        ratio = (factor + factor) * ratio
    return ratio * ((((r2 * NINTH - SEVENTH) * r2 + FIFTH) * r2 - THIRD) * r2 + ONE)


def distort(x: Values, y: Values, lens: LensParameters, fisheye: bool) -> tuple[Values, Values]:
    """Distort normalized coordinates (x/z, y/z). `fisheye` must be True if any lens in `lens` is a fisheye."""
    if fisheye:
        angle_ratio = (compute_atan_ratio(x * x + y * y) - ONE) * lens.fisheye + ONE
        x, y = x * angle_ratio, y * angle_ratio
    r2 = x * x + y * y
    numerator = (((r2 * lens.k4 + lens.k3) * r2 + lens.k2) * r2 + lens.k1) * r2 + ONE
    denominator = ((r2 * lens.d3 + lens.d2) * r2 + lens.d1) * r2 + ONE
    tangential = y * lens.p1 + x * lens.p2
    gain = numerator / denominator + tangential + tangential
    return x * gain + r2 * lens.p2, y * gain + r2 * lens.p1


def project(x: Values, y: Values, z: Values, lens: LensParameters, fisheye: bool) -> tuple[Values, Values, Values]:
    """Return the pixel (u, v) of a camera-frame point, and whether the lens model is valid there."""
    inverse_z = ONE / z
    x, y = x * inverse_z, y * inverse_z
    is_valid = (z > 0) & (x * x + y * y < lens.max_radius_squared)
    x, y = distort(x, y, lens, fisheye)
    return x * lens.fx + lens.cx, y * lens.fy + lens.cy, is_valid


def build_radial_table(lens: LensParameters) -> tuple[Array, Array]:
    """Return undistorted and distorted normalized radii, over the range in which the mapping is monotonic."""
    ray_radii = np.tan(np.linspace(0, _MAX_RAY_ANGLE, 8192))
    with np.errstate(all="ignore"):
        image_radii = distort(ray_radii, 0.0, lens._replace(p1=0.0, p2=0.0), bool(lens.fisheye))[0]
    count = 1 + np.argmin(np.append(np.diff(image_radii) > 0, False))
    return ray_radii[:count], image_radii[:count]


@np.errstate(all="ignore")
def unproject(u: Array, v: Array, lens: LensParameters) -> Array:
    """Return (2, N) normalized coordinates (x/z, y/z) of N pixels; NaN where no ray maps to the pixel."""
    target = np.stack([(u - lens.cx) / lens.fx, (v - lens.cy) / lens.fy])
    ray_radii, image_radii = build_radial_table(lens)
    gain = np.append(1.0, ray_radii[1:] / image_radii[1:])
    rays = np.full_like(target, np.nan)
    # The table inverts the radial terms, and fixed-point iteration the tangential ones.
    for pending in np.array_split(np.arange(len(u)), 1 + len(u) // 16384):
        expected = radial_target = target[:, pending]
        for _ in range(40):
            estimate = radial_target * np.interp(
                np.sqrt(radial_target[0] ** 2 + radial_target[1] ** 2), image_radii, gain
            )
            residual = expected - distort(estimate[0], estimate[1], lens, bool(lens.fisheye))
            converged = np.abs(residual[0]) * lens.fx + np.abs(residual[1]) * lens.fy < 1e-3
            radial_target = radial_target + residual
            if converged.any():
                converged &= estimate[0] ** 2 + estimate[1] ** 2 < lens.max_radius_squared
                rays[:, pending[converged]] = estimate[:, converged]
                pending, expected, radial_target = (
                    pending[~converged],
                    expected[:, ~converged],
                    radial_target[:, ~converged],
                )
            if not len(pending):
                break
    return rays
