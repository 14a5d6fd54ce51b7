"""Configuration of the documentation site: `sphinx-build --fail-on-warning docs build/site`."""

from typing import Any

import probkit

project = "probkit"
release = probkit.__version__
html_theme = "furo"
html_title = "probkit"
html_show_copyright = False

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"

autodoc_default_options = {"members": True, "inherited-members": "object"}
autodoc_typehints = "none"  # The docstrings give the types, with shapes.
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # Makes napoleon keep the trailing underscore of a fitted attribute.
toc_object_entries_show_parents = "hide"


def _skip_foreign_member(_app: Any, _kind: str, _name: str, member: Any, skip: bool, _options: Any) -> bool:
    """Skip what is inherited from scikit-learn, sympy or the built-in types, which have their own manuals."""
    definition = getattr(member, "fget", None) or getattr(member, "func", member)
    return skip or not (getattr(definition, "__module__", None) or "").startswith("probkit")


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _skip_foreign_member)
