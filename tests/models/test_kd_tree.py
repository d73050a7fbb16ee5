import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from egp3d.geometry.neighbors import NeighborIndex
from egp3d.models.points.kd_tree import CompiledNeighborIndex


@given(st.integers(0, 1000), st.integers(20, 2000), st.integers(1, 17), st.sampled_from([0, 1, 6]), st.booleans())
def test_compiled_index_matches_scipy(seed, point_count, neighbor_count, decimals, is_planar):
    rng = np.random.default_rng(seed)
    # Cubing varies the density, and rounding makes duplicates.
    points = (rng.normal(size=(point_count, 3)) ** 3).round(decimals).astype(np.float32)
    if is_planar:
        points[:, 2] = 1
    queries = np.vstack([points[:20], rng.normal(0, 5, (20, 3)).astype(np.float32)])

    distances, indices = CompiledNeighborIndex(points).query(queries, neighbor_count)
    expected_distances, _ = NeighborIndex(points).query(queries, neighbor_count)
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(points[indices] - queries[:, None], axis=-1), distances, rtol=1e-5)
    assert all(len(set(row)) == neighbor_count for row in indices)
