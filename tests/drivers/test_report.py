"""The reports as Chromium shows them."""

import shutil
from pathlib import Path

import pytest

from hsface.report.figures import chart
from hsface.report.page import render

NAMES = ["<b>Zoë<i>", "$x$ and $y", "_李 {{7*7}}", "\"'><img src=x>", "W" * 120, "a\x1b"]
DESKTOP, PHONE = 1200, 360


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def opened(browser):
    """Open a file, and check what must hold for every report."""
    context = browser.new_context(offline=True)

    def show(path):
        page, address, requests, complaints = context.new_page(), path.resolve().as_uri(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert not complaints and not page.locator("script, b, i, img[src=x]").count()
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(node => node.id)")
        assert len(ids) == len(set(ids))
        for width in (PHONE, DESKTOP):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".headline").bounding_box()["y"] < 300
            assert page.locator("svg:visible").count() == page.locator("figure").count()
        return page

    yield show
    context.close()


@pytest.fixture
def named(cubes):
    for number, name in enumerate(NAMES, start=1):
        (cubes / f"p{number}").rename(cubes / name)
    return cubes.rename(cubes.with_name("<b>set"))


def test_the_select_report(hsface, named, opened):
    code, out, err = hsface("select", named, "-k", 2, "--steps", 20, "--resamples", 1)
    assert code == 0, err
    page = opened(Path("bands-2.html"))
    assert page.locator(".headline").inner_text() == out.splitlines()[0]
    assert page.locator("figure").count() == 4 and not page.locator("img, image").count()
    legend = page.locator("svg:visible").first.text_content()
    assert all(name in legend for name in NAMES[:4]) and r"a\x1b" in legend
    text = page.locator("main").inner_text()
    assert "<b>set" in text and "seed" in text and "torch" in text


def test_select_shows_a_face_when_asked_and_keeps_it_private(hsface, named, opened):
    assert hsface("select", named, "-k", 1, "--steps", 5, "--resamples", 0, "--faces")[0] == 0
    page = opened(report := Path("bands-1.html"))
    assert page.locator("img").evaluate("image => image.naturalWidth") == 8
    assert report.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("faces", [False, True])
def test_the_evaluate_report(hsface, named, opened, faces):
    for number, name in enumerate(NAMES[:2], start=5):  # misfiled, so that they are confused
        for file in list((named / NAMES[4]).glob(f"{number}.*")):
            file.rename(named / name / f"7{file.suffix}")
    options = ["--train", 3, "--first", *["--faces"] * faces]
    code, _, err = hsface("evaluate", named, "--report", "e.html", *options)
    assert code == 0, err
    page = opened(Path("e.html"))
    assert page.locator("figure").count() and bool(page.locator("img, image").count()) == faces
    assert all(name in page.locator("main").inner_text() for name in NAMES[:2])
    overflows = "tables => tables.some(table => table.scrollWidth > table.clientWidth)"
    assert not page.locator(".scroll").evaluate_all(overflows)


def test_text_is_escaped_without_a_browser():
    svg = chart(lambda axes: axes.set_title('<b> id="$x$"'), '"><b>')
    assert "<b>" not in svg and svg.count('&lt;b&gt; id="$x$"') == 2
    page = render("page.html", title="<b>\udcff", settings={"name": "<b>"})
    assert "<b>" not in page.encode().decode()
