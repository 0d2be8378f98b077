"""Builds the manual: sphinx-build --fail-on-warning docs site/manual"""

import re

import sphinx.pycode.parser

import kinbench

project, release = "kinbench", kinbench.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3


# The theme brings its own styles and scripts, so the pages and their search work from disk.
html_theme, html_title = "furo", "kinbench manual"
html_show_copyright = html_copy_source = html_use_index = False

# Docstrings mark code as Markdown does, and a plain comment above a field describes the field.
default_role = "literal"
sphinx.pycode.parser.comment_re = re.compile(r"^\s*#:? ?(.*)\r?\n?$")
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

# Links that are written for a clone, and where they lead in the manual.
LINKS = {
    "](docs/": "](",
    "](CHANGELOG.md": "](changelog.md",
    "](CONTRIBUTING.md": "](contributing.md",
}


def relink(app, path, page, source):
    for in_clone, in_manual in LINKS.items():
        source[0] = source[0].replace(in_clone, in_manual)


def link_to_the_site(app, page, source):
    """In the site, the leaderboard is the page above the manual."""
    source[0] = re.sub(
        r"\[([^]]*)\]\(\.\./leaderboard/README\.md[^)]*\)",
        r'<a href="../index.html">\1</a>',
        source[0],
    )


def setup(app):
    app.connect("include-read", relink)
    app.connect("source-read", link_to_the_site)
