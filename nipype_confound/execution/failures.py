"""A node's failure reaches the runner as the text of a traceback. This turns it back into an error."""

import re
from pathlib import Path

from nipype_confound.errors import InputError, RunError

RESUME = "Earlier results are untouched, and the same command resumes the work."
_RAISED = re.compile(r"^\t*([\w.]*(?:Error|Exception|Exit)(?:: .*)?)$", re.MULTILINE)
_CAUSES = {
    r"No space left|quota exceeded|File too large": (
        "The disk that holds {work_dir} is full. Make room, or pass another --work-dir."
    ),
    r"MemoryError": "A step ran out of memory. Lower --nprocs or --memory-gb.",
}


def explained(traceback: str, work_dir: Path) -> BaseException:
    """Recover an interruption or one of our own errors, or else name the fault in a sentence."""
    if re.search(r"^\t*KeyboardInterrupt$", traceback, re.MULTILINE):  # Nipype's interfaces catch even this
        return KeyboardInterrupt()
    if refusal := _message(traceback, InputError):
        return InputError(refusal)
    if fault := _message(traceback, RunError):
        return RunError(f"{fault} {RESUME}")
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, traceback):
            return RunError(f"{cause.format(work_dir=work_dir)} {RESUME}")
    raised = [line for line in _RAISED.findall(traceback) if not _is_wrapper(line)]
    cause = raised[-1] if raised else "its job did not finish"
    return RunError(f"A step failed: {cause}\nThe details are in {work_dir}. {RESUME}")


def _message(traceback: str, kind: type[Exception]) -> str | None:
    """Nipype indents a node's traceback with a tab, which shows where a message of several lines ends."""
    names = "|".join(
        re.escape(f"{each.__module__}.{each.__name__}") for each in (kind, *kind.__subclasses__())
    )
    found = re.findall(rf"^(\t*)(?:{names}): (.*(?:\n\1.+)*)", traceback, re.MULTILINE)
    if not found:
        return None
    indent, text = found[-1]
    return text.replace(f"\n{indent}", "\n")


def _is_wrapper(line: str) -> bool:
    return "while executing Node" in line or line.endswith("Traceback (most recent call last):")
