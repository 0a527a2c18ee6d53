"""The manual's examples run, its links lead somewhere, and its reference is whole and current."""

import inspect
import re
import shlex
import subprocess
from contextlib import ExitStack

import pytest
from conftest import ROOT
from make_reference import PAGES as GENERATED
from make_reference import parameters
from public import public_names
from sites import serving

import penchant as pc
from penchant.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ADDRESS = "http://127.0.0.1:8000"
PUBLIC = {name: thing for part in public_names().values() for name, thing in part.items()}


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names, server = {}, None
    with ExitStack() as running:
        for language, code in BLOCK.findall(page.read_text()):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
                continue
            for line in code.replace("\\\n", "").splitlines():
                match shlex.split(line, comments=True):
                    case ["penchant", "serve", *words]:
                        server = running.enter_context(serving(tmp_path, *words))
                    case ["penchant", *words]:
                        assert main(words) == 0, line
                    case ["curl", url, *words] if server and url.startswith(f"{ADDRESS}/"):
                        url = server.url + url.removeprefix(ADDRESS)
                        subprocess.run(["curl", url, "-sS", "--fail-with-body", "--noproxy", "*", *words], check=True)
                    case words:
                        assert not words, f"This test cannot run: {line}"


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in _anchors(target), f"{name}#{anchor}"


def test_every_model_is_in_the_overview():
    page = (ROOT / "docs/which-model.md").read_text()
    assert [model for model in pc.MODELS.values() if f"`{model.__name__}`" not in page] == []


def test_the_readme_quotes_recorded_figures():
    recorded = re.findall(r"\d+\.\d+(?: s)?", (ROOT / "docs/hybrid.md").read_text())
    quoted = re.findall(r"0\.\d{4}|(?<= in )\d+\.\d+ s", (ROOT / "README.md").read_text())
    assert quoted
    assert set(quoted) <= set(recorded)


@pytest.mark.parametrize("name", GENERATED)
def test_the_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED[name](), "Run `make docs`."


def test_the_reference_has_every_public_name():
    listed = {name.removeprefix("pc.") for name in PUBLIC} | {model.__name__ for model in pc.MODELS.values()}
    assert set(dir(pc)) - listed == {"MODELS"}


def test_docstrings_name_every_parameter():
    unnamed = []
    for name, thing in PUBLIC.items():
        text = inspect.getdoc(thing)
        assert text, name
        described = re.findall(r"^ {4}(\S[^:]*):", text, re.MULTILINE) + re.findall(r"`(\w+)`", text)
        named = set(re.findall(r"\w+", " ".join(described)))
        unnamed += [f"{name}({one.name})" for one in parameters(thing) if one.name not in named]
    assert unnamed == []
