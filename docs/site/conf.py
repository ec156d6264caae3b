"""Sphinx's settings for ``make docs``.

The source folder is the checkout itself, so that a link that works in a clone works on the site.
"""

import sys
from pathlib import Path

from nipype_confound import __version__
from nipype_confound.interfaces.base import code_version

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

project, release = "nipype_confound", __version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "navigation",
    "reference",
]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/**.md", "docs/**.rst", "examples/*.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "docs/tables"]
smartquotes = False  # or --option would lose a hyphen
myst_heading_anchors = 4

# The outputs are kept until a notebook or the package's source changes.
nb_execution_mode = "cache"
nb_execution_cache_path = str(HERE.parents[1] / "build" / "notebooks" / code_version())
nb_execution_timeout = 600
nb_execution_show_tb = True
nb_output_stderr = "remove"  # the progress bar
nb_merge_streams = True

default_role = "py:obj"
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries = False
napoleon_google_docstring = False
napoleon_use_ivar = True
strip_signature_backslash = True  # or coef_ would lose its underscore
napoleon_custom_sections = [(name, "params_style") for name in ("Inputs", "Outputs", "Options")]

html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".gp, .go"  # prompts and output
