"""Which voxels or vertices become features: those asked for, narrowed by what the whole cohort holds.

- Volumes must share a grid to within 0.01 mm, though the order of the axes may differ. A mask or an atlas on
  another grid is resampled by nearest neighbour.
- The threshold applies to the mean image after smoothing. A NaN does not enter the smoothing as zero.
- Vertices that are zero in at least half of the subjects are taken to be the medial wall.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from nipype_confound._version import __version__
from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates, Grid, Mesh
from nipype_confound.data.missing import MANY, lacks_many
from nipype_confound.data.spaces import ON_LAYOUT, ImageSpace, Layout
from nipype_confound.errors import InputError, listing
from nipype_confound.io.sources.atlases import SURFACE_ATLASES, read_surface_atlas, region_names
from nipype_confound.io.sources.image_files import ImageFile, ScanFiles
from nipype_confound.io.suspects import ScanSamples, Severity
from nipype_confound.io.tables.cells import count
from nipype_confound.options.table import MaskOptions

_FAINT = 0.01


@dataclass(frozen=True, eq=False)
class Sampler:
    """What is taken from each scan, as far as that can be known without the others."""

    layout: Layout
    fwhm: float | None = None
    positions: Array | None = None
    """The candidate voxels; None stands for all."""
    atlas: Array | None = None
    """The atlas's value at each candidate."""
    names: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, layout: Layout, options: MaskOptions) -> "Sampler":
        """Read the mask or the atlas, on the images' layout."""
        if options.mask and options.mask_threshold is not None:
            raise InputError("Give --mask or --mask-threshold, not both.")
        if options.atlas_labels and not options.atlas:
            raise InputError("--atlas-labels names the regions of an --atlas, and none is given.")
        if not isinstance(layout, Grid):
            return cls._on_surface(layout, options)
        notes: list[str] = []
        inside = _read_mask(options.mask, layout, notes) if options.mask else None
        if not options.atlas:
            return cls(
                layout, options.fwhm, None if inside is None else np.flatnonzero(inside), notes=tuple(notes)
            )
        atlas, indices = _read_atlas(options.atlas, layout, notes)
        positions = np.flatnonzero((atlas > 0) & (True if inside is None else inside))
        if not len(positions):
            raise InputError(f"{options.atlas} has no region inside {options.mask or 'the images'}.")
        names = region_names(indices, options.atlas_labels)
        return cls(layout, options.fwhm, positions, atlas[positions], names, tuple(notes))

    @classmethod
    def _on_surface(cls, layout: Mesh | Brainordinates, options: MaskOptions) -> "Sampler":
        if options.mask or options.fwhm or options.atlas_labels:
            raise InputError(
                "--mask, --fwhm and --atlas-labels apply to volumes, and these are surface maps or CIFTI."
            )
        if isinstance(layout, Brainordinates) and layout.parcels:
            if options.atlas:
                raise InputError("--atlas applies to dense maps, and these images are parcellated already.")
            places = np.arange(layout.size)
            return cls(layout, None, places, places + 1, dict(enumerate(layout.parcels, start=1)))
        if not options.atlas:
            return cls(layout)
        notes: list[str] = []
        atlas, names = read_surface_atlas(options.atlas, layout, notes)
        if not names:
            raise InputError(f"{options.atlas} has no region inside the images.")
        return cls(layout, None, np.flatnonzero(atlas), atlas[atlas > 0], names, tuple(notes))

    @property
    def size(self) -> int:
        """The number of candidate voxels or vertices."""
        return self.layout.size if self.positions is None else len(self.positions)

    @property
    def most_features(self) -> int:
        """The number of features, if none is left out later."""
        return len(self.names) or self.size

    def sample(self, scan: ScanFiles, n_frames: int = 1) -> Iterator[Array]:
        """Yield the candidates' values in each frame, after any smoothing."""
        scan.check(self.layout, n_frames)
        for frame in scan.frames(self.layout):
            smooth = (
                self.layout.smoothed(frame, self.fwhm)
                if self.fwhm and isinstance(self.layout, Grid)
                else frame
            )
            values = smooth.ravel(order="F")
            yield values if self.positions is None else values.take(self.positions)

    def digest(self) -> str:
        """Return a hash that is equal for two samplers that take the same values from a scan."""
        recipe = json.dumps([__version__, self.layout.geometry(), self.fwhm or 0]).encode()
        return hashlib.sha256(
            recipe + (b"" if self.positions is None else self.positions.tobytes())
        ).hexdigest()


@dataclass(frozen=True, eq=False)
class Selection:
    """The features, as drawn from a sampler's candidates."""

    space: ImageSpace
    columns: Array
    sketches: ScanSamples
    """Of the scans that it was drawn from."""
    notes: tuple[str, ...] = ()

    def features(self, sampled: Array) -> Array:
        """Turn one scan's sampled values into its features."""
        values = sampled.take(self.columns)
        values[np.isinf(values)] = np.nan
        return self.space.features_of(values)


def select_features(
    sampler: Sampler, samples: Callable[[], Iterable[Array]], threshold: float | None
) -> Selection:
    """Choose the features from a pass over the cohort in order, so that no sum depends on batching.

    Parameters
    ----------
    sampler : Sampler
    samples : callable
        Returns each scan's sampled values in turn. It is called again if a scan is in other units.
    threshold : float or None
        What the mean image must exceed.

    Returns
    -------
    Selection
    """
    sketches = ScanSamples()
    mean, share_nonzero, n_missing = _summarise(samples, sampler, sketches)
    unit, notes = sampler.layout.unit, list(sampler.notes)
    keep, where = n_missing == 0, "at least one image"
    # NaN usually marks where a scan's own mask ends. That rim is best left out, which costs no subject.
    is_common = ~lacks_many(n_missing, len(sketches))
    n_patchy = ((share_nonzero > 0) & is_common & ~keep).sum()
    if sampler.atlas is None and lacks_many(n_patchy, ((share_nonzero > 0) & is_common).sum()):
        keep, where = is_common, f"{MANY} of the images"
    if not keep.all():
        notes.append(f"Left out {(~keep).sum():,} {unit} that are NaN or infinite in {where}.")
    mean[~keep] = np.nan
    if (wall := keep & sampler.layout.may_be_wall(sampler.positions) & (share_nonzero <= 0.5)).any():
        notes.append(f"Left out {wall.sum():,} vertices of the medial wall, which are zero in most maps.")
        keep &= ~wall
    if threshold is not None:
        keep &= mean > threshold
    elif sampler.positions is None:
        keep &= share_nonzero > 0
    if not keep.any():
        highest = np.max(mean, where=np.isfinite(mean), initial=-np.inf)
        cause = (
            f"the mean image peaks at {highest:.3g}" if np.isfinite(highest) else "each is NaN in some image"
        )
        raise InputError(f"No {unit} are left: {cause}. Check the images and --mask or --mask-threshold.")
    if threshold is None and sampler.atlas is None:
        notes += _nearly_empty(mean[keep], unit)
    return _selection(sampler, np.flatnonzero(keep), mean, sketches, notes)


def _nearly_empty(mean: Array, unit: str) -> list[str]:
    """Where a tissue map is almost zero, standardising can make any subject a huge outlier."""
    n_faint = int((mean < _FAINT * mean.max()).sum())
    if mean.min() < 0 or n_faint <= _FAINT * len(mean):
        return []
    return [
        f"{n_faint:,} of the {len(mean):,} {unit} are nearly empty, which can make predictions erratic. "
        "Use a tighter --mask, or --mask-threshold (such as 0.2 for grey matter)."
    ]


def _summarise(
    samples: Callable[[], Iterable[Array]], sampler: Sampler, sketches: ScanSamples
) -> tuple[Array, Array, Array]:
    """Each voxel's mean, share of nonzero values, and missing values. Scans in other units add only those."""
    mean, share_nonzero, n_missing = _averaged(map(sketches.add, samples()), sampler.size)
    suspects = sketches.suspects(np.arange(len(sketches)))
    if odd := {suspect.subjects[0] for suspect in suspects if suspect.severity is Severity.DECISIVE}:
        mean, share_nonzero, _ = _averaged((v for i, v in enumerate(samples()) if i not in odd), sampler.size)
    return mean, share_nonzero, n_missing


def _averaged(samples: Iterable[Array], size: int) -> tuple[Array, Array, Array]:
    total, (nonzero, n_missing), n_scans = np.zeros(size), np.zeros((2, size), np.int32), 0
    for values in samples:
        if (missing := ~np.isfinite(values)).any():
            n_missing += missing
            values = np.where(missing, 0, values)
        total += values
        nonzero += values != 0
        n_scans += 1
    n_known = np.maximum(n_scans - n_missing, 1)
    return total / n_known, nonzero / n_known, n_missing


def _selection(
    sampler: Sampler, columns: Array, mean: Array, sketches: ScanSamples, notes: list[str]
) -> Selection:
    labels = sampler.layout.labels(columns if sampler.positions is None else sampler.positions[columns])
    order = np.argsort(labels)
    labels, columns = labels[order], columns[order]
    geometry = {**sampler.layout.geometry(), "fwhm": sampler.fwhm}
    of_points, of_regions = ON_LAYOUT[type(sampler.layout)]
    if sampler.atlas is None:
        space = of_points(labels, geometry, {"mean": mean[columns].astype(np.float32)})
        return Selection(space, columns, sketches, tuple(notes))
    indices, members = np.unique(sampler.atlas[columns], return_inverse=True)
    if lost := [name for index, name in sampler.names.items() if index not in indices]:
        notes.append(f"Left out {count(len(lost), 'region')} with no usable value: {listing(lost)}.")
    names = np.array([sampler.names[index] for index in indices], dtype=object)
    atlas = of_regions(names, geometry, {"voxels": labels, "regions": members})
    atlas = replace(atlas, arrays={**atlas.arrays, "mean": atlas.features_of(mean[columns])})
    return Selection(atlas, columns, sketches, tuple(notes))


def _read_volume(path: str, grid: Grid, notes: list[str]) -> tuple[Array, Array]:
    """A mask or an atlas as stored, and flat on the images' grid."""
    if path.endswith(SURFACE_ATLASES):
        raise InputError(f"{path} labels a surface, and these images are volumes.")
    file = ImageFile(path)
    if not isinstance(file.layout, Grid) or file.n_frames != 1:
        raise InputError(f"{path}: a mask or an atlas must be a single volume.")
    (volume,) = file.frames(np.float64)
    volume = np.where(np.isfinite(volume), volume, 0)
    if grid.difference(file.layout) is None:
        return volume, grid.arranged(volume, file.layout).ravel(order="F")
    notes.append(
        f"{os.path.basename(path)} ({file.layout}) was resampled to the images' grid by nearest neighbour."
    )
    return volume, grid.resampled(volume, file.layout).ravel(order="F")


def _read_mask(path: str, grid: Grid, notes: list[str]) -> Array:
    stored, mask = _read_volume(path, grid, notes)
    if not mask.any():
        raise InputError(f"{path}: the mask has no voxel inside the images.")
    if len(np.unique(stored[stored != 0])) > 1:
        notes.append(f"{os.path.basename(path)} is not binary; all of its non-zero voxels are used.")
    return mask != 0


def _read_atlas(path: str, grid: Grid, notes: list[str]) -> tuple[Array, Array]:
    stored, atlas = _read_volume(path, grid, notes)
    values = np.unique(stored)
    if np.abs(values - values.round()).max() > 0.01:
        raise InputError(f"{path}: an atlas must hold whole numbers. This one may have been interpolated.")
    return atlas.round().astype(int), np.unique(values[values > 0.5].round().astype(int))
