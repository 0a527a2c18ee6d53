"""Sphinx's settings. The source folder is the repository's root, so that links work there and on the site alike."""

import re
import shutil
from pathlib import Path

from penchant import __version__

project, release = "Penchant", __version__
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/README.md"]
myst_heading_anchors = 4
highlight_language = "none"
smartquotes = False  # It would turn the dashes of a flag into one.

html_theme = "furo"
html_title = f"Penchant {release}"
html_static_path, html_css_files = ["static"], ["manual.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # A browser does not fetch the excerpts when the site is opened from a folder.


def _add_navigation(app, name, source):
    """Each of the README's tables of pages becomes a part of the sidebar, so that the pages are listed once."""
    if name == root_doc:
        for caption, table in re.findall(r"^\| ([^|]+) \| What is in it \|\n((?:\|.*\n)+)", source[0], re.MULTILINE):
            pages = "".join(f"{title} <{page}>\n" for title, page in re.findall(r"\[([^]]+)\]\((\S+)\.md\)", table))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}```\n"


def _add_home_page(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_home_page)
