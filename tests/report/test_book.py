"""The built book, and the checks that keep its notebooks honest."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from io import StringIO
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from typer.main import get_command

import repro.scoring
from repro.cli import app
from repro.errors import ReproError
from repro.papers import TABLES
from repro.papers.plan import plan_tables
from repro.report import Results
from repro.report.book import build_book, execute_notebook, get_repository_root, list_notebooks, list_parameters
from repro.runs.profile import load_profile
from repro.runs.store import get_results_directory

PAGES = re.findall(r"(?:root|file): (\S+)", (get_repository_root() / "_toc.yml").read_text())
SEARCH_RESULTS = {
    "repro.load": r"book/api.html#repro.load$",
    "train on your own data": r"book/training.html",
    "smff table 2": r"smff/table2.html",
    "repro predict": r"book/commands.html#repro-predict$",
}
TABLE_2 = get_repository_root() / "notebooks/dgf/table2.ipynb"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_WORK", str(tmp_path_factory.mktemp("work")))
        patch.setenv("REPRO_RESULTS", str(get_results_directory()))
        return build_book(load_profile("laptop")).parent


@pytest.fixture(scope="module")
def documents(site):
    return {page: BeautifulSoup((site / f"{page}.html").read_text("utf-8"), "html.parser") for page in PAGES}


def read_downloads(documents, suffix):
    links = (link for html in documents.values() for link in html.select(f'a[download$="{suffix}"][href^=data]'))
    return {link["download"]: unquote(link["href"].partition(",")[2]) for link in links}


def iterate_figure_links(documents):
    """Yield ("Figure N", target page, anchor) for each link that names a figure on another page."""
    for page, html in documents.items():
        for link in html.article.select("a.reference.internal"):
            url = urlsplit(urljoin(page, link["href"]))
            if (figure := re.search(r"Figure \d+", link.text)) and url.path != page:
                yield figure[0], url.path.removesuffix(".html"), url.fragment


def test_every_table_has_a_notebook_and_every_page_is_in_the_contents():
    sources = [*list_notebooks(), *get_repository_root().glob("book/*.md")]
    assert sorted(PAGES) == sorted(
        path.relative_to(get_repository_root()).with_suffix("").as_posix() for path in sources
    )
    assert {f"notebooks/{name.replace('-', '/')}" for name in TABLES if "table" in name} <= set(PAGES)


@pytest.mark.parametrize(("paper", "tables", "figures"), [("dgf", 10, 12), ("smff", 8, 11)])
def test_the_contents_link_every_table_and_figure_to_a_page_that_heads_it(paper, tables, figures):
    contents = (get_repository_root() / "book/contents.md").read_text()
    links = re.findall(rf"\[(Table|Figure) (\d+)\]\(\.\./(notebooks/{paper}/\S+)\)", contents)
    numbers = [(kind, str(n + 1)) for kind, count in (("Table", tables), ("Figure", figures)) for n in range(count)]
    assert [link[:2] for link in links] == numbers
    for kind, number, page in links:
        assert f"# {kind} {number}:" in (get_repository_root() / page).read_text()


def test_no_stored_output_is_a_dataset_image():
    assert not [path for path in list_notebooks() if "image/jpeg" in path.read_text()]
    assert "not distributed" in (get_repository_root() / "notebooks/dgf/qualitative-results.ipynb").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_content_and_needs_nothing_that_is_missing_or_online(site, documents, page):
    path = site / f"{page}.html"
    html = documents[page]
    assert html.article.h1
    assert len(html.article.text) > 300
    assert html.select(".cell_output") or not page.startswith("notebooks")
    assert html.select(".sheet table") or "table" not in page
    assert all(len(image["alt"]) > 30 and "_images" not in image["alt"] for image in html.select(".cell_output img"))
    for tag in html.select("a[href], link[href], script[src], img[src]"):
        address = urlsplit(tag.get("src") or tag["href"])
        assert not address.netloc or tag.name == "a", tag
        assert address.netloc or address.scheme == "data" or (path.parent / unquote(address.path)).exists(), tag


def test_downloads_are_named_after_their_table_and_have_numeric_intervals(documents):
    for page, html in documents.items():
        names = [link["download"] for link in html.select("a[download][href^=data]")]
        assert len(names) == len(set(names)), page
        assert "table.csv" not in names, page
        if table := re.fullmatch(r"notebooks/(\w+)/(table\d+)", page):
            assert all(name.startswith(f"{table[1]}-{table[2]}") for name in names), names
    texts = read_downloads(documents, ".csv")
    assert [name for name, text in texts.items() if re.search(r"\d to [+-]\d", text)] == []
    gains = pd.read_csv(StringIO(texts["dgf-table2-laptop-gains.csv"])).dropna()
    assert len(gains) == 8
    assert (gains["Low"] < gains["High"]).all()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_latex_download_compiles(documents, tmp_path):
    texts = read_downloads(documents, ".tex").values()
    preambles, bodies = zip(*(text.split("\\begin{document}") for text in texts), strict=True)
    (preamble,) = set(preambles)  # so one run can compile every body
    body = "".join(bodies).replace("\\end{document}", "\\newpage")
    (tmp_path / "all.tex").write_text(f"{preamble}\\begin{{document}}{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "all.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stdout[-2000:]


def test_every_printed_sweep_command_selects_runs_and_names_its_data(documents, published):
    texts = (tag.text for html in documents.values() for tag in html.article.select("pre, code"))
    commands = {line for text in texts for line in re.findall(r"^make (?:tables|plan) .*PROFILE=.*", text, re.M)}
    assert len(commands) > 4
    for command in commands:
        variables = dict(word.split("=", 1) for word in shlex.split(command, comments=True) if "=" in word)
        if re.search(r"\.toml|<\w+>", command):  # a file or a placeholder that the reader supplies
            continue
        plan = plan_tables(variables["PROFILE"], variables.get("ONLY"))
        assert plan.jobs, command
        assert plan.profile.generated or "REPRO_DATA" in variables, command


def test_every_printed_repro_command_has_only_existing_options(documents):
    lines = (
        line for html in documents.values() for tag in html.select(".highlight-bash") for line in tag.text.split("\n")
    )
    commands = [shlex.split(line, comments=True) for line in lines if re.match(r"(\.venv/bin/)?repro .*[^\\]$", line)]
    assert len(commands) > 5
    for _, *words in commands:
        command = get_command(app)
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        assert not hasattr(command, "commands"), words
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options | {"--help"}, words


def test_the_references_list_every_exported_name_and_command(documents):
    anchors = {tag["id"] for tag in documents["book/api"].select("dt[id]")}
    expected = {f"{package.__name__}.{name}" for package in (repro, repro.scoring) for name in package.__all__}
    assert expected | {"repro.api.Model.train", "repro.config.recipe.Recipe", "repro.papers.plan.Plan"} <= anchors
    headings = {heading.text.removesuffix("#") for heading in documents["book/commands"].select("h2")}
    assert {f"repro {name}" for name in (*get_command(app).commands, "data download")} <= headings


def test_every_figure_link_targets_the_section_of_its_figure(documents):
    links = list(iterate_figure_links(documents))
    assert len(links) >= 23
    for figure, page, anchor in links:
        target = documents[page].find(id=anchor) if anchor else documents[page].article
        assert target.find_next(["h1", "h2", "h3"]).text.startswith(f"{figure}:"), (figure, page, anchor)


@pytest.fixture(scope="module")
def browser_report(site, documents, tmp_path_factory):
    """The results of the checks in pages.html."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    # One link per page, to its last figure, which has the most content above it that could shift the layout.
    last_links = {page: (figure, anchor) for figure, page, anchor in iterate_figure_links(documents) if anchor}
    request = {
        "pages": {page: (site / f"{page}.html").as_uri() for page in PAGES},
        "anchors": {
            f"{figure}: {page}": f"{(site / page).as_uri()}.html#{anchor}"
            for page, (figure, anchor) in last_links.items()
        },
        "searches": {query: f"{(site / 'search.html').as_uri()}?q={quote(query)}" for query in SEARCH_RESULTS},
    }
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    flags += ["--force-prefers-reduced-motion", "--virtual-time-budget=900000", "--dump-dom"]
    url = Path(__file__).with_name("pages.html").as_uri() + "#" + quote(json.dumps(request))
    process = subprocess.run(["chromium", *flags, url], capture_output=True, timeout=900, check=True)
    return json.loads(BeautifulSoup(process.stdout, "html.parser").pre.text)


def test_in_a_browser_every_page_renders_and_fits_a_desktop_and_a_phone(browser_report):
    reports = browser_report["pages"]
    expected = {"heading": True, "errors": 0, "broken": 0, "desktop_overflow": False, "phone_overflow": False}
    expected |= {"desktop_scrolling_tables": [], "phone_clipped_verdicts": [], "phone_unmarked_tables": []}
    assert reports == {
        page: expected | dict.fromkeys(("equations", "rendered"), reports[page]["equations"]) for page in PAGES
    }
    assert sum(report["equations"] for report in reports.values()) > 20


def test_in_a_browser_a_figure_link_scrolls_to_its_figure(browser_report):
    assert len(browser_report["anchors"]) >= 5
    for name, top_heading in browser_report["anchors"].items():
        assert str(top_heading).partition(":")[0] == name.partition(":")[0], name


@pytest.mark.parametrize("query", SEARCH_RESULTS)
def test_in_a_browser_a_search_finds_the_right_page_first(browser_report, query):
    assert re.search(SEARCH_RESULTS[query], browser_report["searches"][query]["url"])


def test_a_notebook_follows_its_parameters_and_names_no_local_directory(tmp_path, published):
    execute_notebook(TABLE_2, tmp_path / "out.ipynb", {"data": str(tmp_path), "profile": "laptop", "protocol": "coco"})
    text = (tmp_path / "out.ipynb").read_text()
    assert str(tmp_path) not in text
    assert "Under the laptop profile, val, coco protocol" in text
    assert "ultralytics protocol" not in text


@pytest.mark.parametrize("path", list_notebooks(), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_notebook_reads_every_parameter_that_it_declares(path):
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    tree = ast.parse("\n".join("".join(cell["source"]) for cell in cells))
    read_names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    assert set(list_parameters(path)) <= read_names


@pytest.mark.slow
def test_a_table_notebook_trains_its_rows_on_request(tiny_profile, scenes, workspace):
    parameters = {"profile": str(tiny_profile), "data": str(scenes), "train": True}
    execute_notebook(get_repository_root() / "notebooks/dgf/table8.ipynb", workspace / "out.ipynb", parameters)
    assert len(Results(tiny_profile).records("dgf-table8")) == 3
    assert "Under the tiny profile" in (workspace / "out.ipynb").read_text()


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(ReproError, match="no parameter profil"):
        execute_notebook(TABLE_2, tmp_path / "out.ipynb", {"profil": "demo"})


def test_nbval_passes_in_a_fresh_home_and_fails_when_a_record_changes(tmp_path, monkeypatch):
    shutil.copytree(get_results_directory(), tmp_path / "results")
    variables = {
        "REPRO_RESULTS": str(tmp_path / "results"),
        "REPRO_WORK": str(tmp_path / "work"),
        "HOME": str(tmp_path),
    }

    def nbval():
        command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "--noconftest", TABLE_2]
        return subprocess.run([*command, "-p", "no:cacheprovider"], env=variables, capture_output=True).returncode

    assert nbval() == 0
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    job = plan_tables("laptop", "dgf-table2").jobs[0]
    record = job.record
    record["scores"]["val"]["protocols"]["ultralytics"]["ap50"] += 0.2
    Path(job.store.get_published_path(job.key)).write_text(json.dumps(record))
    assert nbval() == 1
