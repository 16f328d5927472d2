"""A Sphinx extension that sends a link named "Figure N" to the section "Figure N: ..." of the page that it targets.

The sources link to the notebook's file, which also works where they are read outside the book.
"""

import posixpath
import re

from docutils import nodes
from sphinx.application import Sphinx


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-resolved", add_figure_anchors)
    return {"parallel_read_safe": True}


def add_figure_anchors(app: Sphinx, doctree: nodes.document, document_name: str) -> None:
    for link in doctree.findall(nodes.reference):
        figure, uri = re.search(r"Figure \d+", link.astext()), link.get("refuri", "")
        if not (figure and link.get("internal") and uri.endswith(".html")):
            continue
        target = posixpath.normpath(posixpath.join(posixpath.dirname(document_name), uri.removesuffix(".html")))
        for heading in app.env.tocs[target].findall(nodes.reference):
            if heading.astext().startswith(f"{figure[0]}:"):
                link["refuri"] = uri + heading["anchorname"]
