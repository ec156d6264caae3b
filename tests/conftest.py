import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("NIPYPE_NO_ET", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def skip_or_fail(reason):
    """What is optional on a laptop is required in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference values, beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        skip_or_fail("the public data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def program():
    """Find a program on PATH, for the tests that need one."""
    return lambda name: shutil.which(name) or skip_or_fail(f"{name} is not installed")
