"""Every page of the manual is in the contents, its links lead somewhere, and its examples run."""

import re

import pytest

import holdout_guard as hg
from tests.docs.pages import DOCS, PAGES, ROOT, blocks

every_page = pytest.mark.parametrize("path", PAGES, ids=lambda p: p.relative_to(ROOT).as_posix())


def without_code(page):
    return re.sub(r"^```.*?^```$", "", page, flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", without_code(path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_every_link_leads_somewhere(path):
    broken = []
    page = without_code(path.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page):
        file = path.parent / target if target else path
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_first_page_and_the_sites_menu_list_every_page():
    names = {path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md")} - {"index.md"}
    for contents in (DOCS / "index.md", ROOT / ".mkdocs.yml"):
        assert names - set(re.findall(r"[\w/-]+\.md", contents.read_text("utf-8"))) == set()


@every_page
def test_the_examples_print_what_the_page_says(path, reader):
    page = path.read_text(encoding="utf-8")
    if own_test := re.search(r"^<!-- run by (\S+) -->", page, re.MULTILINE):
        assert path.name in (ROOT / own_test[1]).read_text(encoding="utf-8")
    else:
        reader.follow(page)


@pytest.mark.parametrize("path", sorted(DOCS.glob("how-to/*.md")), ids=lambda p: p.name)
def test_a_how_to_page_starts_with_an_example(path):
    page = path.read_text(encoding="utf-8")
    assert blocks(page)
    assert len(page.partition("```")[0].split()) <= 120


def test_the_readmes_example_takes_one_look_however_often_it_runs(reader):
    for _ in range(2):
        reader.follow((ROOT / "README.md").read_text(encoding="utf-8"))
    assert hg.load().test.looks == 1
