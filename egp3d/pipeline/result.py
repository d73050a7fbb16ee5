"""What the pipeline returns for one frame."""

from dataclasses import dataclass

from egp3d.core.frame import Frame
from egp3d.core.point_cloud import PointCloud
from egp3d.pipeline.capture import SourceInfo
from egp3d.pipeline.methods import MethodOutput
from egp3d.pipeline.preview import PreparedFrame, Preview, PreviewOptions
from egp3d.processing.segmentation import ObjectSegmenter
from egp3d.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True, eq=False)
class PipelineResult:
    source: SourceInfo
    index: int
    frame: Frame  # limited to the depth range, and neither binned nor cropped
    prepared: PreparedFrame
    outputs: tuple[MethodOutput, ...]  # left pane, right pane
    latency_s: float  # from the frame's arrival, or the change of options, to this result

    @property
    def options(self) -> PreviewOptions:
        return self.prepared.options

    @property
    def sensor(self) -> PointCloud:
        return self.prepared.sensor

    @property
    def upsampled(self) -> PointCloud:
        """The right pane's cloud."""
        return self.outputs[1].cloud

    def compute_full_resolution_outputs(self, progress: ProgressCallback = ignore_progress) -> tuple[MethodOutput, ...]:
        """Return `outputs`, recomputed from the whole frame if the preview was binned."""
        if self.prepared.binning == 1:
            return self.outputs
        prepared = Preview(ObjectSegmenter()).prepare(self.frame, self.options, is_streaming=False)
        return tuple(
            output._replace(cloud=prepared.upsample(output.model, progress) if output.model else prepared.sensor)
            for output in self.outputs
        )
