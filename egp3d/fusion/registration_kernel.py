"""The normal equations of joint point-to-plane and photometric registration."""

import numpy as np

import egp3d.core.colorization.numba_kernels  # noqa: F401  (makes `project` callable from Numba)
from egp3d.fusion.view import CHANNEL_COUNT, DEPTH, NORMAL
from egp3d.geometry.lens import LensParameters, project
from egp3d.utils.arrays import Array
from egp3d.utils.jit import jit_compile, jit_inline

# Columns of `residuals`. The first two are relative to depth.
DEPTH_ERROR, PLANE_ERROR, SOURCE_INTENSITY, TARGET_INTENSITY = range(4)
_CAUCHY_WIDTH_SQUARED = 5.0
_MIN_FACING_COSINE, _MIN_NORMAL_COSINE = 0.15, 0.5


@jit_inline
def _add_residual(
    system: Array, jacobians: Array, point: Array, directions: Array, residual: float, sigma: float, weight: float
) -> None:
    """Add one scalar residual, whose gradient by `point` is measured twice: `directions` is (2, 3)."""
    for index in range(2):
        sign = 1 - 2 * index
        x = (directions[0, 0] + sign * directions[1, 0]) / 2
        y = (directions[0, 1] + sign * directions[1, 1]) / 2
        z = (directions[0, 2] + sign * directions[1, 2]) / 2
        jacobians[index, 0] = point[1] * z - point[2] * y
        jacobians[index, 1] = point[2] * x - point[0] * z
        jacobians[index, 2] = point[0] * y - point[1] * x
        jacobians[index, 3], jacobians[index, 4], jacobians[index, 5] = x, y, z
    weight /= sigma * sigma + residual * residual / _CAUCHY_WIDTH_SQUARED
    for row in range(6):
        system[0, row, 6] += weight * jacobians[0, row] * residual
        for column in range(6):
            system[0, row, column] += weight * jacobians[0, row] * jacobians[0, column]
            system[1, row, column] += weight * jacobians[1, row] * jacobians[1, column]


@jit_inline
def _rotate(output: Array, transform: Array, x: float, y: float, z: float) -> None:
    for axis in range(3):
        output[axis] = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z


@jit_inline
def _lift_gradient(
    x: float, y: float, z: float, by_u: float, by_v: float, lens: LensParameters
) -> tuple[float, float, float]:
    """Return the gradient of an image value by the camera-frame point (x, y, z). Distortion is neglected."""
    by_x, by_y = by_u * lens.fx / z, by_v * lens.fy / z
    return by_x, by_y, -(by_x * x + by_y * y) / z


@jit_compile
def build_normal_equations(
    samples: Array, maps: Array, lens: LensParameters, target_from_source: Array, channel: int, max_depth_error: float,
    plane_sigma: float, intensity_sigma: float, intensity_weight: float, reference_depth: float, residuals: Array,
) -> Array:  # fmt: skip
    """Project the source's `samples` into the target's `maps`, and fill the (N, 4) `residuals`.

    Returns (2, 6, 7), for a rotation vector and a translation applied in the target's frame. The first layer holds
    the Hessian and the gradient, from the mean of the source's and the target's Jacobians. The second holds the
    Hessian from half their difference, which estimates the part of the first that is only noise.
    """
    system, jacobians, directions = np.zeros((2, 6, 7)), np.empty((2, 6)), np.empty((2, 3))
    point, values = np.empty(3), np.empty(CHANNEL_COUNT, np.float32)
    source_direction = directions[1]
    residuals[:] = np.nan
    for index in range(len(samples)):
        source_x, source_y, source_z = samples[index, 0], samples[index, 1], samples[index, 2 + DEPTH]
        _rotate(point, target_from_source, source_x, source_y, source_z)
        for axis in range(3):
            point[axis] += target_from_source[axis, 3]
        x, y, z = point[0], point[1], point[2]
        normal = 2 + NORMAL
        _rotate(
            source_direction, target_from_source,
            samples[index, normal], samples[index, normal + 1], samples[index, normal + 2],
        )  # fmt: skip
        facing = -(source_direction[0] * x + source_direction[1] * y + source_direction[2] * z) / z
        u, v, is_valid = project(x, y, z, lens, lens.fisheye > 0)
        if not (is_valid and facing > _MIN_FACING_COSINE and 0 <= u < maps.shape[1] - 1 and 0 <= v < maps.shape[0] - 1):
            continue
        column, row = int(u), int(v)
        right, down = np.float32(u - column), np.float32(v - row)
        for layer in range(CHANNEL_COUNT):
            top = maps[row, column, layer] + right * (maps[row, column + 1, layer] - maps[row, column, layer])
            bottom = maps[row + 1, column, layer]
            bottom += right * (maps[row + 1, column + 1, layer] - bottom)
            values[layer] = top + down * (bottom - top)
        depth_error = 1 - values[DEPTH] / z
        residuals[index, DEPTH_ERROR] = depth_error
        cosine, plane_offset = 0.0, 0.0
        for axis in range(3):
            directions[0, axis] = values[NORMAL + axis]
            cosine += directions[0, axis] * directions[1, axis]
            plane_offset += (directions[0, axis] + directions[1, axis]) / 2 * point[axis]
        if not (abs(depth_error) < max_depth_error and cosine > _MIN_NORMAL_COSINE):
            continue
        plane_error = plane_offset * depth_error
        noise_scale = z * max(z / reference_depth, 0.7)  # sensor noise grows with the square of depth
        residuals[index, PLANE_ERROR] = plane_error / noise_scale
        _add_residual(system, jacobians, point, directions, plane_error, plane_sigma * noise_scale, 1.0)

        by_u, by_v = samples[index, 3 + channel], samples[index, 4 + channel]
        intensity_error = values[channel] - samples[index, 2 + channel]
        if np.isnan(intensity_error + by_u + by_v + values[channel + 1] + values[channel + 2]):
            continue
        residuals[index, SOURCE_INTENSITY] = samples[index, 2 + channel]
        residuals[index, TARGET_INTENSITY] = values[channel]
        by_x, by_y, by_z = _lift_gradient(source_x, source_y, source_z, by_u, by_v, lens)
        _rotate(source_direction, target_from_source, by_x, by_y, by_z)
        by_x, by_y, by_z = _lift_gradient(x, y, z, values[channel + 1], values[channel + 2], lens)
        directions[0, 0], directions[0, 1], directions[0, 2] = by_x, by_y, by_z
        _add_residual(system, jacobians, point, directions, intensity_error, intensity_sigma, intensity_weight)
    return system
