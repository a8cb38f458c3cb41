"""The page as Chromium lays it out. Skipped without `chromium` on PATH."""

import shutil

import pytest

from tests.cases import people, quietly, seal, tree

_PHONE, _DESKTOP = {"width": 360, "height": 740}, {"width": 1200, "height": 800}
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

# The least contrast, as WCAG defines it, of any text with the surface behind it.
_LEAST_CONTRAST = """() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const surface = element => {
        if (!element) return [255, 255, 255];
        const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
        return surface(element.parentElement).map((c, i) => c + alpha * ([r, g, b][i] - c));
    };
    const linear = c => c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => .2126 * linear(r) + .7152 * linear(g) + .0722 * linear(b) + .05;
    const hasText = e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim());
    return Math.min(...[...document.querySelectorAll("body *")].filter(hasText).map(element => {
        const style = getComputedStyle(element);
        const ink = element instanceof SVGElement ? style.fill : style.color;
        const ratio = light(channels(ink)) / light(surface(element));
        return Math.max(ratio, 1 / ratio);
    }));
}"""

_LABELS_OVERLAP = """() => [...document.querySelectorAll("svg:has(> text)")].some(plot => {
    const boxes = [...plot.querySelectorAll("text")].map(text => text.getBoundingClientRect());
    return boxes.some((a, at) => boxes.slice(at + 1).some(
        b => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
})"""

_MOST_LINES_OF_A_NUMBER = """() => Math.max(...[...document.querySelectorAll("td")]
    .filter(cell => /^[\\d.]+$/.test(cell.textContent)).map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }))"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all tests, since a new one costs Chromium most of a second."""
    with browser.new_page(offline=True) as tab:
        yield tab


@pytest.fixture
def page(tab):
    """The tab, empty and set to a desktop's light screen."""
    tab.goto("about:blank")
    tab.set_viewport_size(_DESKTOP)
    tab.emulate_media(media="screen", color_scheme="light")
    return tab


def test_the_page_fits_and_reads_on_a_phone_a_desktop_and_paper(page, report, project):
    file, requests, complaints = project / "report.html", [], []
    file.write_text(report.to_html(), encoding="utf-8")
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())
    for size, media, scheme, paper in (
        (_PHONE, "screen", "dark", "rgb(19, 23, 29)"),
        (_DESKTOP, "screen", "light", "rgb(255, 255, 255)"),
        ({"width": 673, "height": 1000}, "print", "dark", "rgb(255, 255, 255)"),
    ):
        page.set_viewport_size(size)
        page.emulate_media(media=media, color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert page.evaluate(_LEAST_CONTRAST) >= 4.5
        assert not page.evaluate(_LABELS_OVERLAP)
    assert (requests, complaints) == ([file.as_uri()], [])


@pytest.mark.parametrize("name", ["clean", "reused", "empty"])
def test_the_seal_and_the_stamp_are_on_a_phones_first_screen(page, report_of, name):
    page.set_viewport_size(_PHONE)
    page.set_content(report_of(name).to_html())
    for selector in (".seal", "#stamp"):
        box = page.locator(selector).bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] < _PHONE["height"]


@pytest.mark.parametrize("theme", ["color:#111;background:#fff", "color:#eee;background:#111"])
def test_a_notebook_card_reads_in_a_light_and_a_dark_theme(page, report_of, theme):
    page.set_viewport_size(_PHONE)
    page.set_content(f'<!DOCTYPE html><body style="{theme}">{report_of("hostile")._repr_html_()}')
    assert page.evaluate(_LEAST_CONTRAST) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= _PHONE["width"]
    assert page.evaluate(_MOST_LINES_OF_A_NUMBER) == 1


def test_the_last_label_of_an_axis_is_not_cut_off_by_the_papers_edge(page):
    study = seal(people().assign(y=lambda rows: rows.a))
    study.run("wide").log_cv([1000, 2925])
    page.set_viewport_size({"width": 673, "height": 1000})
    page.emulate_media(media="print")
    page.set_content(study.report().to_html())
    box = page.locator("text", has_text="3000").bounding_box()
    assert box["x"] + box["width"] <= 673


def test_periods_and_curves_fit_a_phone_and_a_desktop(page, project):
    for month in range(1, 13):
        with quietly():
            study = seal(people(400)[: 150 + 20 * month], period=f"2012-{month:02}")
        study.test.evaluate(tree(2).fit(*study.train))
    for rate in (1, 2):
        with study.run(f"net-{rate}") as run:
            for step in range(1, 9):
                run.log(step=step, loss=1 / (rate * step), validation_loss=0.2 + 1 / (rate * step))
    (project / "report.html").write_text(study.report().to_html(), encoding="utf-8")
    page.goto((project / "report.html").as_uri())
    for size in (_PHONE, _DESKTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert not page.evaluate(_LABELS_OVERLAP)
    assert page.locator("#periods li b").count() == 12
    assert page.locator("#curves figure").count() == 2
