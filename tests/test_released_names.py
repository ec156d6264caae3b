"""No name that a release's manual shows is lost."""

import json
from pathlib import Path

import pytest
from support.public_names import declared_names, written_names


@pytest.mark.parametrize(
    "record", sorted(Path(__file__).parent.glob("released/*.json")), ids=lambda path: path.stem
)
def test_every_name_in_a_released_manual_is_still_there(record, tmp_path):
    now = {
        key: {name.replace(" ", "_") for name in found}
        for key, found in (*declared_names(), *written_names(tmp_path))
    }
    released = json.loads(record.read_text())
    assert set(released) <= set(now)
    assert {key: lost for key, names in released.items() if (lost := set(names.split()) - now[key])} == {}
