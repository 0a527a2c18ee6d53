"""The page, in headless Chromium, against real servers."""

import re
import shutil

import pytest
from conftest import make_ratings
from playwright.sync_api import expect, sync_playwright
from sites import TOKEN, serving

import penchant as pc

pytestmark = pytest.mark.processes

MARKUP = "<script>document.title='run'</script><img src=x onerror=alert(1)>"
LONG_ID = 2**60 + 1  # JavaScript's numbers cannot hold it.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-first-run", "--disable-sync"])


@pytest.fixture
def page(browser):
    """Whatever a test does, nothing may fail, and nothing may come from elsewhere."""
    page, faults, asked = browser.new_page(reduced_motion="reduce"), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: asked.append(request.url.split("/")[2]))
    yield page
    page.close()
    assert faults == []
    assert len(set(asked)) == 1


def fitted(model, ratings, path):
    rows = ratings.replace({"item": {1000: LONG_ID}})
    titles = {item: f"Film {item}" for item in rows.item} | {LONG_ID: MARKUP, 1007: "Sting, The (1973)"}
    model.fit(rows, titles=titles).save(path)
    return model


def expect_cards(page, items):
    page.wait_for_function(
        "items => [...document.querySelectorAll('.card')].map(card => card.dataset.item).join() === items",
        arg=",".join(map(str, items)),
    )


def top(model, user=None, **given):
    return [item for item, _ in model.recommend_one(user, n=12, **given)]


def test_picking_looking_up_and_browsing(page, ratings, tmp_path):
    model = fitted(pc.WMF(factors=8, epochs=5), ratings, tmp_path / "model")
    with serving(tmp_path, tmp_path / "model") as server:
        page.goto(server.url)
        expect_cards(page, top(model, history=[]))

        page.keyboard.press("/")
        page.keyboard.type("script")
        expect(page.locator("#found .name")).to_have_text([MARKUP])
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect_cards(page, top(model, history=[LONG_ID]))
        expect(page.locator("#found button")).to_be_focused()
        expect(page.locator(".card").first.locator(".reason .name")).to_have_text([MARKUP])
        assert (page.title(), page.locator("main script, main img").count()) == ("Penchant", 0)

        page.fill("#search", "sting")
        page.get_by_role("button", name="Like The Sting").first.click()
        expect_cards(page, top(model, history=[LONG_ID, 1007]))
        page.locator("#picks button").first.click()
        expect_cards(page, top(model, history=[1007]))

        page.locator("#picks .name").click()
        expect(page.locator("#headline")).to_have_text("Similar to The Sting")
        expect_cards(page, model.similar_items([1007], n=12).similar)

        page.get_by_role("link", name="Look up a user").click()
        page.fill("#user", "10")
        page.keyboard.press("Enter")
        expect_cards(page, top(model, 10))
        expect(page.locator("#history-note")).to_contain_text(f"{(ratings.user == 10).sum()} items")
        page.fill("#user", "no/body%")
        page.keyboard.press("Enter")
        expect(page.locator("#subline")).to_have_text("The model has nothing to go on for no/body%.")

        page.set_viewport_size({"width": 340, "height": 700})
        page.get_by_role("link", name="Your taste").click()
        expect_cards(page, top(model, history=[1007]))
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_stars_behind_a_token(page, ratings, tmp_path):
    model = fitted(pc.MF(factors=4, epochs=30, lr=0.03, reg=0.02), ratings, tmp_path / "model")
    with serving(tmp_path, tmp_path / "model", "--no-reveal-histories", token=TOKEN) as server:
        page.goto(server.url)
        page.fill("#token", "wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not the server's token.")
        page.fill("#token", TOKEN)
        page.keyboard.press("Enter")

        page.fill("#search", "sting")
        expect(page.locator("#found li")).to_have_count(1)
        for stars, name in ((5, "5 stars"), (1, "1 star")):
            page.locator("#found").get_by_role("button", name=f"{name} for The Sting").click()
            expect_cards(page, top(model, history={1007: stars}))
        assert top(model, history={1007: 5}) != top(model, history={1007: 1})

        page.goto(f"{server.url}/#user/10")
        expect_cards(page, top(model, 10))
        expect(page.locator("#history li, .reason")).to_have_count(0)
        expect(page.get_by_role("alert")).to_be_hidden()
    assert list(tmp_path.glob("penchant-*")) == []


@pytest.mark.parametrize("goal", ["rating", "ranking"])
def test_a_report_is_one_page_in_which_titles_stay_text(browser, goal, tmp_path):
    rows = make_ratings(300, 80).assign(user=lambda frame: "person" + frame.user.astype(str))
    titles, models = dict.fromkeys(rows.item, MARKUP), {MARKUP: pc.TruncatedSVD(), "$a_": pc.ItemKNN()}
    pc.compare(models, rows, goal=goal, titles=titles, report=tmp_path / "report.html")
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    expect(page.locator("article li").first).to_contain_text(MARKUP)
    expect(page.locator("table")).to_contain_text(MARKUP)
    assert page.title() != "run"
    assert not re.search(r"person\d", page.content())
