"""The two papers' experiments, on simulated objects and generated shapes that nothing was trained or tuned on."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

import egp3d
from egp3d.evaluation.baselines import InterpolationBaseline, upsample_midpoints
from egp3d.evaluation.objects import ObjectCase, ResultRow, generate_simulated_objects, score_objects, summarize_rows
from egp3d.evaluation.shapes import ShapeCase, generate_test_meshes, sample_shape_cases, score_shapes
from egp3d.models.base import Upsampler
from egp3d.models.points.edge_guide import PUBLISHED_EDGE_WEIGHTS, TUNED_EDGE_WEIGHTS, EdgeWeights

# The (input point count, noise) settings of each experiment on whole shapes.
SHAPE_EXPERIMENTS = {"units": [(2048, 0)], "noise": [(2048, 0.01), (2048, 0.02)], "sizes": [(256, 0), (4096, 0)]}


def generate_objects(count: int) -> Iterator[ObjectCase]:
    return generate_simulated_objects([f"object {index + 1}" for index in range(count)], [4])


def remove_rim(case: ObjectCase) -> ObjectCase:
    """Drop the object's outermost depth pixels, as cameras that discard mixed pixels do."""
    kernel = np.ones((3, 3))
    closed_mask = cv2.morphologyEx(case.mask.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    return case._replace(mask=case.mask & (cv2.erode(closed_mask, kernel) > 0))


def convert_to_16x(case: ObjectCase) -> ObjectCase:
    """As in the paper, 16x starts from a quarter of the points and keeps the same truth."""
    frame = case.frame.binned(2)
    object_depth = case.frame.only(case.mask).binned(2).depth
    return case._replace(frame=frame, mask=np.abs(frame.depth / object_depth - 1) < 0.01, rate=16)


def generate_shapes(count: int, point_count: int = 2048, noise: float = 0) -> Iterator[ShapeCase]:
    return sample_shape_cases(generate_test_meshes(count), [4], point_count, noise)


def load_object_models() -> dict[str, Upsampler]:
    eva = egp3d.load_model("eva")
    field = egp3d.load_model("field")
    return {
        "interpolation": InterpolationBaseline(),
        "live": egp3d.load_model("live"),
        "eva, unguided": SimpleNamespace(uses_grid=False, upsample=partial(eva.upsample, edges=None)),
        "eva": eva,
        "field, unguided": field.with_settings(edges=None),
        "field": field,
    }


def print_means(title: str, rows: list[ResultRow]) -> None:
    print(title)
    template = "  {method:24} n={samples} cd {cd:.3f}  hd {hd:.2f}  p2f {p2f:.3f}  uniformity {uniformity:.3f}"
    for row in summarize_rows(rows):
        print(template.format(**row), flush=True)


def compare_edge_guidance(cases: Iterator[ObjectCase]) -> None:
    rows = score_objects(load_object_models(), cases)
    print_means("4x, mm", rows)

    def get_distances(method: str) -> np.ndarray:
        return np.array([[row["cd"], row["hd"]] for row in rows if row["method"] == method])

    for name in ("eva", "field"):
        is_improved = get_distances(name) < get_distances(f"{name}, unguided")
        print(f"  guidance lowers {name}'s cd and hd on {is_improved.sum(0)} of {len(is_improved)} objects")


def compare_edge_losses() -> None:
    weights_by_name = {"none": None, "all": TUNED_EDGE_WEIGHTS, "all, paper's weights": PUBLISHED_EDGE_WEIGHTS}
    for loss_name, one_hot in zip(EdgeWeights._fields, np.eye(3), strict=True):
        weights_by_name[f"only {loss_name}"] = EdgeWeights(*one_hot * TUNED_EDGE_WEIGHTS)
        weights_by_name[f"without {loss_name}"] = EdgeWeights(*(1 - one_hot) * TUNED_EDGE_WEIGHTS)
    field = egp3d.load_model("field")
    models = {name: field.with_settings(edges=weights) for name, weights in weights_by_name.items()}
    print_means("4x, mm", score_objects(models, map(remove_rim, generate_objects(4))))


def compare_field_presets() -> None:
    methods = {name: egp3d.load_model(name).upsample for name in ("field:paper", "field")}
    for name, upsample in (methods | {"midpoints": upsample_midpoints}).items():
        start_time = time.monotonic()
        rows = score_shapes({name: upsample}, generate_shapes(1))
        print_means(f"one shape, {time.monotonic() - start_time:.0f} s", rows)


def compare_on_shapes(settings: list[tuple[int, float]], weights_paths: list[Path]) -> None:
    methods = {"midpoints": upsample_midpoints}
    methods |= {name: egp3d.load_model(name).upsample for name in ("eva:published", "eva")}
    methods |= {path.stem: egp3d.load_model(path).upsample for path in weights_paths}
    for point_count, noise in settings:
        rows = score_shapes(methods, generate_shapes(12, point_count, noise))
        print_means(f"{point_count} points, noise {noise}; thousandths of the radius", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["edges", "rimless", "losses", "rates", "preset", *SHAPE_EXPERIMENTS])
    parser.add_argument("weights", nargs="*", type=Path, help="more eva weights to compare on shapes")
    arguments = parser.parse_args()
    match arguments.experiment:
        case "edges":
            compare_edge_guidance(generate_objects(20))
        case "rimless":
            compare_edge_guidance(map(remove_rim, generate_objects(20)))
        case "losses":
            compare_edge_losses()
        case "rates":
            print_means("16x, mm", score_objects(load_object_models(), map(convert_to_16x, generate_objects(6))))
        case "preset":
            compare_field_presets()
        case experiment:
            compare_on_shapes(SHAPE_EXPERIMENTS[experiment], arguments.weights)


if __name__ == "__main__":
    main()
