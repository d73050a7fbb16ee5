import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from egp3d.geometry import transforms

VECTORS = st.tuples(*[st.floats(-1.7, 1.7)] * 3)


@given(VECTORS, VECTORS)
def test_pose_conversions_round_trip(translation, rotation_vector):
    pose = transforms.make_transform(translation, rotation_vector)
    quaternion = transforms.get_quaternion(pose)
    np.testing.assert_allclose(quaternion, Rotation.from_rotvec(rotation_vector).as_quat(), atol=1e-5)
    np.testing.assert_allclose(transforms.make_transform_from_quaternion(translation, quaternion), pose, atol=1e-5)
    np.testing.assert_allclose(transforms.to_pose_matrix(transforms.to_pose_vector(pose)), pose, atol=1e-5)
