"""What registration needs of each keyframe, rebuilt from disk on demand so that memory stays bounded."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from egp3d.core.frame import Frame
from egp3d.fusion.features import Features, detect_features
from egp3d.fusion.keyframe_store import Keyframe, KeyframeStore
from egp3d.fusion.registration import Samples
from egp3d.fusion.segmentation import get_support_mask
from egp3d.fusion.view import FINE_INTENSITY, View
from egp3d.utils.arrays import Array

_CAPACITY = 16
_SUBJECT_SAMPLE_COUNT, _SUPPORT_SAMPLE_COUNT = 6000, 1500
# An object may turn under fixed lights, so that its shading biases the photometric residuals.
_OBJECT_INTENSITY_WEIGHT, _SCENE_INTENSITY_WEIGHT = 0.15, 0.5


class KeyframeView:
    def __init__(self, keyframe: Keyframe, view: View, mask: Array) -> None:
        self.keyframe, self.view, self.mask = keyframe, view, mask

    @cached_property
    def samples(self) -> Samples:
        """The subject, and the shape of its support without its color: a turntable's table stays with the camera."""
        subject = self.view.get_samples(self.mask, _SUBJECT_SAMPLE_COUNT)
        if not self.view.has_texture(self.mask):
            subject[:, 2 + FINE_INTENSITY :] = np.nan
        if self.keyframe.subject is None:
            return Samples(subject, len(subject), _SCENE_INTENSITY_WEIGHT)
        location = self.keyframe.subject.transformed(np.linalg.inv(self.keyframe.world_from_camera))
        support = self.view.get_samples(get_support_mask(self.view, self.mask, location), _SUPPORT_SAMPLE_COUNT)
        support[:, 2 + FINE_INTENSITY :] = np.nan
        return Samples(np.vstack([subject, support]), len(subject), _OBJECT_INTENSITY_WEIGHT)

    @cached_property
    def samples_with_surroundings(self) -> Samples:
        subject = self.samples.values[: self.samples.subject_count]
        surroundings = self.view.get_samples(~self.mask, _SUBJECT_SAMPLE_COUNT)
        return Samples(np.vstack([subject, surroundings]), len(subject), _OBJECT_INTENSITY_WEIGHT)


class KeyframeCache:
    """A least-recently-used cache of views. Features are small, so all of them are kept."""

    def __init__(self, store: KeyframeStore, read_frame: Callable[[int], Frame] | None = None) -> None:
        self.store, self._read_frame = store, read_frame or store.read_frame
        self._views: dict[Keyframe, KeyframeView] = {}
        self._features: dict[Keyframe, Features] = {}

    def get_view(self, index: int) -> KeyframeView:
        keyframe = self.store.keyframes[index]
        entry = self._views.pop(keyframe, None)
        if entry is None:
            entry = KeyframeView(keyframe, View(self._read_frame(index)), self.store.read_mask(index))
        self.put_view(entry)
        return entry

    def put_view(self, entry: KeyframeView, features: Features | None = None) -> None:
        self._views[entry.keyframe] = entry
        if len(self._views) > _CAPACITY:
            del self._views[next(iter(self._views))]
        if features is not None:
            self._features[entry.keyframe] = features

    def get_features(self, index: int) -> Features:
        keyframe = self.store.keyframes[index]
        if keyframe not in self._features:
            entry = self.get_view(index)
            self._features[keyframe] = detect_features(entry.view, entry.mask)
        return self._features[keyframe]
