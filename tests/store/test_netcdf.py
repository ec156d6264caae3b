"""HDF5 survives a full disk and Ctrl-C. It would crash as Python exits, so this needs a whole process."""

import os
import subprocess
import sys

import pytest
from support.harness import PATIENCE

SETUP = """
import errno, os, resource, signal
import numpy as np
from nipype_confound.store import hdf5
from nipype_confound.store import netcdf
from nipype_confound.store.hdf5 import add_array

def write(n_labels):
    with netcdf.creating("file.nc", "test", netcdf.Stored()) as file:
        # This much text overflows HDF5's cache, so its own records are written and read back on the way.
        add_array(file, "labels", ("label",), np.array([f"{n:0500}" for n in range(n_labels)], object))
        add_array(file.create_group("group"), "values", ("value",), np.ones(n_labels))

write(10_000)
whole = open("file.nc", "rb").read()
"""
FULL_DISK = """
for room in range(0, len(whole), len(whole) // 12):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        write(10_001)
    except OSError as error:
        assert error.errno == errno.EFBIG
"""
CTRL_C = """
signal.signal(signal.SIGINT, signal.default_int_handler)
plain_write, moment, n_writes = hdf5._Stream.write, 0, 0

def interrupted_write(stream, data):
    global n_writes
    if (n_writes := n_writes + 1) == moment:
        signal.raise_signal(signal.SIGINT)
    return plain_write(stream, data)

hdf5._Stream.write = interrupted_write
write(10_000)
for moment in [1, n_writes // 4, n_writes // 2, *range(n_writes - 30, n_writes, 5)]:  # and in closing
    n_writes = 0
    try:
        write(10_001)
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.parametrize("fault", [FULL_DISK, CTRL_C], ids=["full disk", "Ctrl-C"])
def test_a_failed_write_is_quiet_and_leaves_the_earlier_file(tmp_path, fault):
    script = SETUP + fault + 'assert open("file.nc", "rb").read() == whole'
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert os.listdir(tmp_path) == ["file.nc"]
