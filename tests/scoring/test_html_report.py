import base64
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from repro.errors import ReproError
from repro.scoring import Analysis

CLASS_NAMES = ("<script>a()</script> & \"'", r"$\frac{$ {{ 7 * 7 }}", "_行人\x07", "unused")
TITLE = "</title><img src=x> \udcff"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def analysis(random_case):
    split, detections = random_case(0)
    samples = tuple(replace(sample, name=f"<b>{sample.name}") for sample in split.samples)
    split = replace(split, dataset="custom", classes=CLASS_NAMES, samples=samples)
    return Analysis(split, {f"<b>{name}": each for name, each in detections.items()})


@pytest.fixture(scope="module")
def page(analysis, tmp_path_factory):
    summary = analysis.summarize() | {"warnings": ["<i>cut</i>"]}
    return Page(analysis.write_report(tmp_path_factory.mktemp("report") / "new/report.html", TITLE, summary))


def test_names_stay_text_in_the_page(page):
    assert {*CLASS_NAMES, "<b>image0", "<i>cut</i>", "Detection report: </title><img src=x> ?"} <= set(page.texts)
    assert not {"script", "b", "i"} & {tag for tag, _ in page.elements}


def test_the_only_resources_are_two_embedded_plots_whose_names_stay_text(page):
    sources = [attributes[key] for _, attributes in page.elements for key in ("src", "href") if key in attributes]
    assert [source.partition(",")[0] for source in sources] == ["data:image/svg+xml;base64"] * 2
    for source in sources:
        text = "".join(ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).itertext())
        assert all(name.rstrip("\x07") in text for name in CLASS_NAMES[:3])


def test_the_page_shows_the_computed_values(analysis, page):
    values = [error["ap_cost"] for error in analysis.errors.values()] + [analysis.sizes["small"]["ap"]]
    assert {f"{value:.2f}" for value in values} <= set(page.texts)
    cells = [attributes["title"] for tag, attributes in page.elements if tag == "td" and "title" in attributes]
    fractions = analysis.confusion_matrix / analysis.confusion_matrix.sum(axis=0).clip(1)
    assert cells == [f"{100 * fraction:.1f} %" for fraction in fractions.ravel()]


def test_a_report_does_not_replace_another_kind_of_file(analysis, tmp_path):
    (path := tmp_path / "predictions.json").write_text("[]")
    with pytest.raises(ReproError, match=r"must name an \.html file"):
        analysis.write_report(path)
    assert path.read_text() == "[]"
