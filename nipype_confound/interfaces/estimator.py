"""The interface that hands a user's estimator to the nodes of a workflow."""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, Self

import cloudpickle
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import InputSpec, Step
from nipype_confound.interfaces.hashing import estimator_digest, with_its_code


class _SaveEstimatorInputSpec(InputSpec):
    pickled = traits.Str(mandatory=True, nohash=True, desc="in base 64; a notebook's classes travel with it")
    digest = traits.Str(mandatory=True, hash_files=False, desc="of its parameters and its code")


class _SaveEstimatorOutputSpec(TraitedSpec):
    estimator_file = File(exists=True, desc="the pickled estimator")


class SaveEstimator(Step):
    """Write an estimator to a file, and again only when its parameters or its code have changed."""

    input_spec = _SaveEstimatorInputSpec
    output_spec = _SaveEstimatorOutputSpec

    @classmethod
    def of(cls, estimator: Any) -> Self:
        try:
            pickled = with_its_code(estimator) or cloudpickle.dumps(estimator)
        except Exception as error:  # each object that refuses does so in its own way
            raise InputError(f"The estimator cannot be sent to the workflow's nodes: {error}") from None
        return cls(pickled=b64encode(pickled).decode(), digest=estimator_digest(estimator))

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        (folder / "estimator.pkl").write_bytes(b64decode(self.inputs.pickled))
        return {"estimator_file": str(folder / "estimator.pkl")}
