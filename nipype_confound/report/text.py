"""Results as plain text, for the terminal."""

from nipype_confound.results import Results


def summary(results: Results) -> str:
    return "\n".join([results.metrics.to_string(index=False), *results.audit["verdict"], *results.warnings])
