"""Edge guidance, on a disc of radius 60 color pixels whose outermost depth pixels are missing."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from egp3d import PointCloud, load_model
from egp3d.geometry.concave_hull import compute_concave_hull
from egp3d.models.points.edge_guide import EdgeGuide, EdgeWeights
from egp3d.models.points.outline_edges import find_outline_edges
from egp3d.models.points.preprocessing import NormalizedCloud
from tests.support.synthetic_scenes import make_disc_frame


def compute_radial_errors_px(pixels):
    return np.abs(np.hypot(*(pixels - 127.5).T) - 60)


def compute_outline_error_px(cloud):
    pixels = make_disc_frame().rig.project_to_color(cloud.points)
    return compute_radial_errors_px(pixels[compute_concave_hull(pixels)]).mean()


def test_find_outline_edges_ignores_texture_and_other_objects():
    frame = make_disc_frame(clutter=True)
    _, edge_pixels = find_outline_edges(frame, PointCloud.from_frame(frame).points)
    assert len(edge_pixels) > 100
    errors_px = compute_radial_errors_px(edge_pixels)
    assert np.quantile(errors_px, 0.95) < 1.5
    assert errors_px.max() < 4  # under one depth pixel, where a stripe meets the outline at a shallow angle


def test_each_edge_loss_responds_to_its_own_defect():
    cloud = NormalizedCloud.from_source(make_disc_frame(), 4, "field", 10_000)
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)

    def compute_losses(radius_px):
        radius_m = radius_px / 800
        ring = np.column_stack([np.cos(angles) * radius_m, np.sin(angles) * radius_m, np.full_like(angles, 0.5)])
        hull = torch.tensor((ring - cloud.center) / cloud.radius)
        guides = [EdgeGuide.from_cloud(cloud, EdgeWeights(*weights)) for weights in np.eye(3)]
        return EdgeWeights(*(float(guide.compute_loss(hull)) for guide in guides))

    radius_px = 58.8  # the outermost points belong just inside the edge
    exact = compute_losses(radius_px)
    shrunk = compute_losses(radius_px - 3)
    spiked = compute_losses(radius_px + 5 * (angles == 0))
    jagged = compute_losses(radius_px + 0.5 * (-1) ** np.arange(120))
    assert shrunk.chamfer > 10 * exact.chamfer
    assert shrunk.hausdorff == pytest.approx(3, abs=0.6)
    assert shrunk.smooth < exact.smooth
    assert spiked.hausdorff == pytest.approx(5, abs=0.6)
    assert spiked.chamfer < 0.2 * shrunk.chamfer
    assert jagged.smooth > 5 * exact.smooth


def test_eva_guidance_moves_the_outline_to_the_color_edge():
    model = load_model("eva", "cpu")
    frame = make_disc_frame(clutter=True)
    unguided_error_px = compute_outline_error_px(model.upsample(frame, edges=None))
    assert compute_outline_error_px(model.upsample(frame)) < 0.6 * unguided_error_px


@pytest.mark.slow
def test_field_guidance_moves_the_outline_to_the_color_edge():
    model = load_model("field", "cpu")
    frame = make_disc_frame(clutter=True)
    unguided_error_px = compute_outline_error_px(model.with_settings(edges=None).upsample(frame))
    assert compute_outline_error_px(model.upsample(frame)) < 0.6 * unguided_error_px


def test_guidance_has_no_effect_on_a_blank_image():
    model = load_model("eva", "cpu")
    frame = replace(make_disc_frame(), color=np.zeros((256, 256, 3), np.uint8))
    np.testing.assert_array_equal(model.upsample(frame).points, model.upsample(frame, edges=None).points)
