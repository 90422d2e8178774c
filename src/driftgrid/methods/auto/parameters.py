"""The thresholds of `auto`'s tests. `python -m benchmarks.fit_auto` fits them."""

import math
from typing import NamedTuple

_REPETITION_Z = 1.4


class AutoParameters(NamedTuple):
    """Each test's null hypothesis is that two adjacent groups of cells are one cluster.

    Attributes
    ----------
    gap_ratio : float
        Within one cluster, a cross-section has at least this fraction of the rows of those on
        either side of it.
    gap_z : float
        The critical value for a cross-section with fewer.
    neck_ratio : float
        The same fraction, along the line between two blobs whose density is the same throughout.
        It approaches 1 as the density dips between them.
    dip_z : float
        The critical value for a dip below that fraction.
    blob_correlation : float
        A group is a blob if its log density falls with the distance from its center, with at least
        this correlation.
    saddle_depth : float
        Within one cluster, a saddle's log density is at most this far below the groups' mean.
    saddle_z : float
        The critical value for a deeper saddle.
    step_weight : float
        The weight of the denser group in that mean. The sparser group has the rest.
    background_spread : float
        The maximum standard deviation of a uniform background's estimated log density.
    resolution : float
        The resolution of the modularity that communities maximize.
    separation : float
        Within one cluster, the centers of two bell-shaped communities are at most this many times
        the sum of their standard deviations apart.
    separation_z : float
        The critical value for a greater separation.
    valley_exponent : float
        That bound is multiplied by the relative density between the communities, to this power.
    information_ratio : float
        Within one cluster, the information that the columns have about any division is at most this
        multiple of the division's entropy. It is 1 for independent columns.
    change_z : float
        The critical value for a change in the stream.
    """

    gap_ratio: float = 0.36
    gap_z: float = 2.4
    neck_ratio: float = 0.45
    dip_z: float = 1.6
    blob_correlation: float = 0.72
    saddle_depth: float = 0.4
    saddle_z: float = 4.0
    step_weight: float = 0.2
    background_spread: float = 0.67
    resolution: float = 1.3
    separation: float = 1.38
    separation_z: float = 1.15
    valley_exponent: float = 0.33
    information_ratio: float = 1.3
    change_z: float = 4.2

    def correct_for_repetition(self) -> "AutoParameters":
        """Return the critical values for a stream, whose every snapshot repeats the tests."""
        return self._replace(
            gap_z=math.hypot(self.gap_z, _REPETITION_Z), dip_z=math.hypot(self.dip_z, _REPETITION_Z)
        )

    def scale_to_detail(self, detail: float) -> "AutoParameters":
        """Return thresholds that are more lenient for `detail` above 1, and stricter below."""
        strictness = 1 / math.sqrt(detail)
        return self._replace(
            gap_ratio=self.gap_ratio**strictness,
            gap_z=self.gap_z * strictness,
            neck_ratio=self.neck_ratio**strictness,
            dip_z=self.dip_z * strictness,
            blob_correlation=self.blob_correlation * min(strictness, 1),
            saddle_depth=self.saddle_depth * strictness,
            saddle_z=self.saddle_z * strictness,
            resolution=self.resolution * detail,
            separation=self.separation * strictness**0.25,
            separation_z=self.separation_z * strictness,
            information_ratio=1 + (self.information_ratio - 1) * strictness**2,
        )
