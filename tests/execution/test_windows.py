"""Windows, as far as it can be feigned: by the platform's name, and by a Nipype that cannot be imported."""

import subprocess
import sys

from support.harness import inputs

FEIGNED = """
import importlib, sys
from nipype_confound import cli, load_results

sys.platform, sys.modules["nipype"] = "win32", None
for name in ("interfaces", "workflows"):
    try:
        importlib.import_module(f"nipype_confound.{name}")
    except ImportError as error:
        print(error)
sys.exit(cli.main(sys.argv[1:]))
"""


def test_the_command_and_the_imports_point_to_wsl(data):
    command = [sys.executable, "-c", FEIGNED, "run", data / "out", *inputs(data)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "(WSL)" in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count("(WSL)") == 2
