"""Files that hold a whole cohort, one frame for each subject, as ``mris_preproc`` and ``fslmerge`` write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError
from nipype_confound.io.files import BadFile
from nipype_confound.io.images.masking import Sampler
from nipype_confound.io.images.reader import ScanFiles
from nipype_confound.io.images.scans import by_hemisphere


@dataclass(frozen=True, eq=False)
class Stack:
    """Some frames of a stack, in the order wanted."""

    files: ScanFiles
    frames: Sequence[int]

    def samples(self, sampler: Sampler) -> Iterator[tuple[int, Array]]:
        """Each wanted frame with its row, in the file's order, as gzip reads only forwards."""
        rows = {frame: row for row, frame in enumerate(self.frames)}
        for frame, values in enumerate(sampler.sample(self.files, self.files.n_frames)):
            if frame in rows:
                yield rows[frame], values


def open_stack(files: Sequence[str], subject_ids: Sequence[str]) -> ScanFiles | None:
    """The files as a stack, if that is what they are."""
    sides = by_hemisphere(files)
    if any(len(side) > 1 for side in sides):
        return None
    try:
        stack = ScanFiles([side[0] for side in sides])
    except BadFile as error:
        raise InputError(str(error)) from None
    if stack.n_frames > 1 and stack.n_frames != len(subject_ids):
        raise InputError(
            f"{stack.path} holds {stack.n_frames} images, and {len(subject_ids)} subject IDs are given. "
            "List its subjects in order with --subject-ids."
        )
    return stack if stack.n_frames > 1 else None
