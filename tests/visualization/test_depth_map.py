import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from egp3d import PointCloud
from egp3d.visualization.depth_map import make_depth_map, subtract_depth_maps
from tests.support.synthetic_scenes import make_aligned_frame

ROWS, COLUMNS = np.mgrid[:32, :40]
FRAME = make_aligned_frame(1 + 0.001 * COLUMNS + 0.0001 * ROWS)


@given(left=st.integers(0, 10), top=st.integers(0, 10), binning=st.sampled_from([1, 2]), has_mask=st.booleans())
def test_depth_map_of_cropped_or_binned_cloud_uses_sensor_pixels(left, top, binning, has_mask):
    frame = FRAME.crop(slice(top, top + 20), slice(left, left + 24)).binned(binning)
    cloud = PointCloud.from_frame(frame)
    depth_map = make_depth_map(cloud if has_mask else PointCloud(cloud.points), frame.rig.depth, FRAME.rig.depth)
    np.testing.assert_allclose(depth_map.extent, (left - 0.5, top - 0.5, 24, 20), atol=1e-6)
    values = depth_map.sample(np.array([[15, 12], [left - 1, 12]]))
    np.testing.assert_allclose(values, [FRAME.depth[12, 15], np.nan], atol=0.0006)


def test_difference_is_on_finer_grid_and_has_holes_of_both():
    coarse = make_depth_map(PointCloud.from_frame(FRAME), FRAME.rig.depth, FRAME.rig.depth)
    fine = coarse._replace(values_m=np.kron(coarse.values_m + 0.002, np.ones((2, 2), np.float32)))
    coarse.values_m[3, 4] = np.nan
    fine.values_m[0, 0] = np.nan
    difference = subtract_depth_maps(fine, coarse).values_m
    assert np.argwhere(np.isnan(difference)).tolist() == [[0, 0], [6, 8], [6, 9], [7, 8], [7, 9]]
    np.testing.assert_allclose(difference[np.isfinite(difference)], 0.002, atol=1e-6)
