"""The images as a source of features: their scans, and what a quick look at the cohort's tells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.io.images.masking import Sampler, select_features
from nipype_confound.io.images.reader import ScanFiles, common_layout
from nipype_confound.io.images.scans import Scan, find_scans, listed_files
from nipype_confound.io.images.shards import sample_scans
from nipype_confound.io.images.stacks import Stack, open_stack
from nipype_confound.io.longitudinal import one_stream_of_files
from nipype_confound.options.table import FeatureOptions, MaskOptions


@dataclass(frozen=True, eq=False)
class ImageSource:
    scans: list[Scan]
    """The frames of a stack have no files of their own."""
    files: list[str]
    stack: ScanFiles | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, options: FeatureOptions) -> "ImageSource":
        files, on_streams = one_stream_of_files(listed_files(options.images, options.tissue))
        if stack := open_stack(files, options.subject_ids):
            return cls([Scan((), subject, subject) for subject in options.subject_ids], files, stack)
        notes = [f"The images: {on_streams}"] if on_streams else []
        if "_probseg." in files[0]:
            notes.append("The probseg maps are unmodulated: they hold tissue probability, not tissue volume.")
        return cls(find_scans(files, options.subject_ids), files, notes=notes)

    def __str__(self) -> str:
        return "the stack" if self.stack else "the images"


def surveyed(images: Sequence[Sequence[str]], masking: MaskOptions) -> tuple[int, list[str]]:
    """Check the headers. Give an estimate of the number of features, and the names of any regions.

    Most of a grid is empty, so one image gives a far better figure than the grid's size.
    """
    sampler = Sampler.from_options(common_layout(images), masking)
    filled = [int(np.count_nonzero(values)) for values in sample_scans(images[:1], sampler, problems={})]
    return min([sampler.most_features, *filled]), list(sampler.names.values())


def unstacked(stack: Stack, masking: MaskOptions) -> tuple[FeatureSpace, Array, Sequence[str]]:
    """Extract a stack's features at once, since its frames cannot be shared out as files can."""
    sampler = Sampler.from_options(stack.files.layout, masking)
    selection = select_features(
        sampler, lambda: (values for _, values in stack.samples(sampler)), masking.mask_threshold
    )
    values: Array = np.empty((len(stack.frames), len(selection.space.labels)), selection.space.dtype)
    for row, sampled in stack.samples(sampler):
        values[row] = selection.features(sampled)
    return selection.space, values, selection.notes
