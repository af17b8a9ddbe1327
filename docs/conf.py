"""Build the site with: sphinx-build docs build/site"""

import etcstat

project, release, author = "etcstat", etcstat.__version__, "The etcstat developers"
copyright = author

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
default_role = "py:obj"
myst_heading_anchors, myst_enable_extensions = 3, ["dollarmath"]

# The API pages follow each module's __all__.
autosummary_ignore_module_all, autosummary_imported_members = False, True
autodoc_typehints, autodoc_member_order = "none", "bysource"
numpydoc_show_class_members = False

html_theme, html_title = "pydata_sphinx_theme", f"etcstat {release}"
html_show_sourcelink = False
html_sidebars = {"tutorial": []}
html_theme_options = {"secondary_sidebar_items": []}  # So that a line of code fits.
smartquotes = False  # Option values are copied from the pages.
