"""The depth through which the color guide is sampled. NumPy arrays and torch tensors both pass through it."""

from collections.abc import Callable, Sequence

from egp3d.utils.arrays import Values


def find_guide_inverse_depth(
    inverse_depth: Values, radii: Sequence[int], dilate: Callable[[Values, int], Values]
) -> Values:
    """Return the 1/z through which each pixel's color is sampled, from the measured 1/z with 0 in holes.

    An edge belongs to the foreground, so the nearest depth around it places it correctly under parallax.
    Each later radius applies only where the earlier ones found no measurement.
    """
    nearest = dilate(inverse_depth, radii[0])
    for radius in radii[1:]:
        nearest = nearest + (nearest == 0) * dilate(inverse_depth, radius)
    return nearest
