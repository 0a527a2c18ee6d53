"""The page, in one headless Chromium, against one server on loopback that each test gives a site."""

import re
import shutil
import socket
import threading

import numpy as np
import pandas as pd
import pytest
import uvicorn
from conftest import make_ratings
from playwright.sync_api import expect, sync_playwright
from sites import TOKEN, Site

import penchant as pc

pytestmark = pytest.mark.processes

MARKUP = "<script>document.title='run'</script><img src=x onerror=alert(1)>"
LONG_ID = 2**60 + 1  # JavaScript's numbers cannot hold it.
LONG = "A very long title that goes on and on, " * 3
TITLES = {
    LONG_ID: MARKUP, 1007: "Sting, The (1973)", 1014: "Mug (red) (2024)", 1021: "Mug (blue) (2024)", 1028: "Vitamin, A",
    1035: f"{LONG}part one", 1042: f"{LONG}part two", 1049: "Twin", 1056: "Twin",
}  # fmt: skip
RARE, START = 2000, 1_700_000_000
PHONE = {"width": 390, "height": 700}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-first-run", "--disable-sync"])


class Server:
    site = url = None

    async def __call__(self, scope, receive, send):
        await self.site.app(scope, receive, send)


@pytest.fixture(scope="module")
def server():
    server = Server()
    runner = uvicorn.Server(uvicorn.Config(server, lifespan="off", log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=runner.run, args=[[listener]], daemon=True)
        thread.start()
        yield server
        runner.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def context(browser):
    context = browser.new_context(reduced_motion="reduce", locale="en-US", timezone_id="America/Lima")
    context.clock.install()  # It runs as usual, and a test can put it forward.
    return context


@pytest.fixture
def page(context, server):
    """Whatever a test does, nothing may fail, nothing may come from elsewhere, and no text may become markup."""
    page, faults, asked = context.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    markup = page.title(), page.locator("body script, img:not(h1 img)").count()
    page.close()
    assert (faults, markup) == ([], ("Penchant", 0))
    assert all(url.startswith(server.url) for url in asked)


@pytest.fixture
def visit(server, page, tmp_path):
    def visit(model, address="", **options):
        server.site = Site(tmp_path, model, **options)
        page.goto(server.url + address)
        return server.site

    return visit


@pytest.fixture(scope="module")
def rows(ratings):
    rare = pd.DataFrame({"user": [13], "item": RARE, "rating": 5.0})
    rows = pd.concat([ratings.replace({"item": {1000: LONG_ID}}), rare], ignore_index=True)
    return rows.assign(time=START + 3600 * np.arange(len(rows)))


@pytest.fixture(scope="module")
def titles(rows):
    return {item: f"Film {item}" for item in rows.item} | TITLES


@pytest.fixture(scope="module")
def products(rows):
    items, places = np.sort(rows.item.unique()), np.arange(rows.item.nunique())
    return pd.DataFrame({
        "item": items, "brand": np.array(["Acme", "Bolt", MARKUP])[places % 3], "price": places + 0.5,
        "in_stock": places % 4 > 0, "added": pd.Timestamp("2024-01-01") + pd.to_timedelta(places, "D"),
    })  # fmt: skip


@pytest.fixture(scope="module")
def wmf(rows, titles, products):
    return pc.WMF(factors=8, epochs=5).fit(rows, titles=titles, item_features=products)


@pytest.fixture(scope="module")
def mf(rows, titles):
    return pc.MF(factors=4, epochs=30, lr=0.03, reg=0.02).fit(rows, titles=titles)


def expect_cards(page, items):
    page.wait_for_function(
        """items => document.querySelector('#results').ariaBusy === 'false'
            && [...document.querySelectorAll('.card')].map(card => card.dataset.item).join() === items""",
        arg=",".join(map(str, items)),
        polling=20,
    )


def top(model, user=None, **given):
    return [item for item, _ in model.recommend_one(user, n=12, **given)]


def neighbors(model, item, **rules):
    return [other for other in model.similar_items([item], n=13, **rules).similar if other != RARE][:12]


def submit(page, field, text):
    page.fill(field, text)
    page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_picking_and_browsing_outlive_a_reload(page, visit, wmf):
    visit(wmf)
    expect_cards(page, top(wmf, history=[]))
    page.keyboard.press("/")
    page.keyboard.type("script")
    expect(page.locator("#found .name")).to_have_text([MARKUP])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect_cards(page, top(wmf, history=[LONG_ID]))
    expect(page.locator("#found button")).to_be_focused()
    expect(page.locator(".card").first.locator(".reason")).to_have_text([f"Because of {MARKUP}"])

    page.fill("#search", "sting")
    page.locator("#found").get_by_role("button", name="Like Sting, The (1973)").click()
    expect_cards(page, top(wmf, history=[LONG_ID, 1007]))
    page.reload()
    expect_cards(page, top(wmf, history=[LONG_ID, 1007]))
    expect(page.locator("#picks .name")).to_have_text([MARKUP, "Sting, The (1973)"])

    page.get_by_role("link", name="Similar items", exact=True).click()
    expect_cards(page, neighbors(wmf, 1007))
    page.locator(".card .rate button").first.click()  # A later pick is not what the view is about.
    page.reload()
    expect(page.locator("#headline")).to_have_text("Similar to Sting, The (1973)")
    page.get_by_role("link", name="Your taste").click()
    expect_cards(page, top(wmf, history=[LONG_ID, 1007, neighbors(wmf, 1007)[0]]))
    page.get_by_role("button", name="Clear", exact=True).click()
    expect_cards(page, top(wmf, history=[]))


def test_on_a_phone(page, visit, wmf):
    page.set_viewport_size(PHONE)
    picks = [1014, 1021, 1028, 1035, 1042, 1049, 1056]
    visit(wmf, "#taste?" + "&".join(f"like={item}" for item in picks))
    expect_cards(page, top(wmf, history=picks))
    names = page.locator("#picks .name")
    expect(names).to_have_text([*(TITLES[item] for item in picks[:5]), "Twin #1049", "Twin #1056"])
    # Nothing is cut off: the last line of each title lies inside its row.
    assert names.evaluate_all("""names => names.every(name => {
        const [end, row] = [[...name.firstChild.getClientRects()].at(-1), name.closest('li').getBoundingClientRect()];
        return end.right <= row.right && end.bottom <= row.bottom;
    })""")
    assert fits(page)

    for _ in range(2):  # The second of each pair of clicks lands on a list that has changed.
        page.locator("#picks button").first.hover()
        for clicks in (1, 2):
            page.mouse.down(click_count=clicks)
            page.mouse.up(click_count=clicks)
        picks = picks[1:]
        expect_cards(page, top(wmf, history=picks))

    page.locator(".card .about > .name").last.click()
    expect_cards(page, neighbors(wmf, top(wmf, history=picks)[-1]))
    for part in ("#headline", ".card >> nth=0"):
        expect(page.locator(part)).to_be_in_viewport()
    assert fits(page)


def test_a_failure_clears_the_answer_and_a_retry_brings_it_back(page, visit, wmf, server):
    page.set_viewport_size(PHONE)
    visit(wmf, "#user/10")
    expect_cards(page, top(wmf, 10))
    alert, stale = page.get_by_role("alert"), page.locator(".card, #history li, #latest li, #neighbors a")

    page.route("**", lambda route: route.abort("connectionrefused"))
    submit(page, "#user", "13")
    expect(alert).to_have_text("The server cannot be reached.")
    expect(stale).to_have_count(0)
    page.unroute_all()
    page.keyboard.press("Enter")
    expect_cards(page, top(wmf, 13))
    expect(alert).to_be_hidden()

    page.route("**", lambda route: route.fulfill(status=502, body=MARKUP))
    page.get_by_role("link", name="Your taste").click()
    page.fill("#search", "sting")
    expect(alert).to_contain_text("502")
    expect(page.locator(".card, #found li")).to_have_count(0)
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    expect_cards(page, top(wmf, history=[]))
    expect(page.locator("#found li")).to_have_count(1)

    page.route("**/items?q=*", lambda route: route.abort())  # The list's success does not hide this failure.
    page.fill("#search", "mug")
    page.locator(".card .rate button").last.click()
    expect_cards(page, top(wmf, history=top(wmf, history=[])[-1:]))
    expect(alert).to_be_in_viewport()
    page.unroute_all()

    held = []
    page.route("**/recommend", lambda route: held.append(route))
    with page.expect_request("**/recommend"):
        page.goto(f"{server.url}#user/16")
    expect(stale).to_have_count(0)
    page.clock.run_for(2000)
    expect(page.locator("#subline")).to_have_text("Waiting for the server…")
    page.clock.run_for(8000)
    expect(page.locator("#headline")).to_have_text("No answer")
    held[0].abort()
    page.unroute_all()
    page.clock.run_for(3000)  # It tries again by itself.
    expect_cards(page, top(wmf, 16))
    expect(alert).to_be_hidden()


def test_stars_behind_a_token_and_then_another_model(page, visit, mf, rows, titles):
    site = visit(mf, token=TOKEN, reveal_histories=False)
    for wrong in ("wrong", TOKEN.replace("-", "\N{EN DASH}")):
        submit(page, "#token", wrong)
        expect(page.get_by_role("alert")).to_have_text("That is not the server's token.")
        page.reload()
    submit(page, "#token", TOKEN)

    page.fill("#search", "mug")
    page.locator("#found").get_by_role("button", name="1 star for Mug (blue)").click()
    expect_cards(page, listed := top(mf, history={1021: 1}))
    parts = [mf.explain(None, item, history={1021: 1}).query("source == 'history'") for item in listed]
    assert (pd.concat(parts).contribution <= 0).all()
    withheld, unexplained = "The server gives no reasons", "No single item of the history raises its score."
    expect(page.locator(".below")).to_contain_text([withheld if item == RARE else unexplained for item in listed])
    page.locator("#found").get_by_role("button", name="5 stars for Mug (red)").click()
    expect_cards(page, top(mf, history={1021: 1, 1014: 5}))
    expect(page.locator(".score").first).to_contain_text(re.compile(r"Predicted \d\.\d of 5"))

    fewer = rows[rows.user != 10]
    other = pc.WMF(factors=4, epochs=3).fit(fewer, titles=titles)
    other.save(site.model_file)
    site.look()
    page.clock.run_for(3000)
    expect_cards(page, top(other, history=[1014]))  # One star is no like.
    expect(page.locator("#facts")).to_contain_text(f"WMF{fewer.user.nunique()} users")
    expect(page.locator(".score").first).to_contain_text("Score")
    expect(page.locator(".stars, .move")).to_have_count(0)

    page.get_by_role("link", name="Look up a user").click()
    submit(page, "#user", "13")
    expect_cards(page, top(other, 13))
    expect(page.locator("#history li, #latest li, .reason")).to_have_count(0)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_it_says_what_is_not_counted_or_not_listed(page, visit, wmf, server, tmp_path):
    (deny := tmp_path / "deny.txt").write_text("1007\n")
    visit(wmf, f"#taste?like=1014&like={RARE}&like=gone", reveal_histories=False, deny=str(deny))
    expect_cards(page, top(wmf, history=[1014], deny=[RARE, 1007]))
    expect(page.locator("#subline")).to_contain_text("From 1 of your 3 picks.")
    expect(page.locator("#picks .note")).to_contain_text(["fewer than 3 users", "no such item"])
    page.fill("#search", "sting")
    expect(page.locator("#found .note")).to_have_text(["Denied, so never recommended"])
    for address, words in (
        ("similar/gone", "The model has no item gone."),
        ("user/no%2Fbody%+&", "The model has nothing to go on for no/body%+&."),
    ):
        page.goto(f"{server.url}#{address}")
        expect(page.locator("#subline")).to_contain_text(words)


def test_a_tiny_shop(page, visit, server):
    orders = pd.DataFrame({"user": [*"aabbccd"], "item": ["TEE-01", "cup", "TEE-01", "cup", "TEE-01", "hat", "pen"]})
    flags = pd.DataFrame({"item": ["TEE-01", "cup"]} | {f"flag_{letter}": [0, 1] for letter in "abcdefghij"})
    visit(pc.ItemKNN().fit(orders, titles={"TEE-01": "Blue shirt"}, item_features=flags), "#similar")
    expect(page.locator("#headline")).to_have_text("Similar to Blue shirt")
    expect(page.locator("#nothing")).to_contain_text("fewer than 3 users")
    page.fill("#search", "tee-01")
    expect(page.locator("#found .name")).to_have_text(["Blue shirt #TEE-01"])
    page.goto(f"{server.url}#similar/hat")
    expect(page.locator("#subline")).to_contain_text("hat has fewer than 3 users.")
    page.goto(f"{server.url}#user/a")
    expect(page.locator(".card[data-item=pen] .score")).to_have_text("Only fills up the list")
    expect(page.locator("#latest")).to_be_hidden()  # Without times, nothing is the latest.
    expect(page.locator("#filters .chip:visible")).to_have_count(8)
    page.get_by_role("button", name="More filters").click()
    expect(page.locator("#filters .chip:visible")).to_have_count(10)


def test_filters(page, visit, wmf, server):
    visit(wmf, "#user/10?is.colour=red&min.price=cheap")  # What the model cannot have is neither used nor shown.
    expect_cards(page, top(wmf, 10))
    page.get_by_role("button", name="Brand").click()
    for brand in ("Acme", MARKUP):
        page.get_by_role("checkbox", name=brand).check()
    page.get_by_role("button", name="In stock").click()
    page.get_by_role("checkbox", name="yes").check()
    page.get_by_role("button", name="Price").click()
    submit(page, "[role=group][aria-label=price] [data-end=max]", "50.5")
    page.get_by_role("button", name="Added").click()
    page.fill("[role=group][aria-label=added] [data-end=min]", "2024-01-10")
    where = {"brand": ["Acme", MARKUP], "in_stock": True, "price": {"max": 50.5}, "added": {"min": "2024-01-10"}}
    assert top(wmf, 10) != top(wmf, 10, where=where) != []
    expect_cards(page, top(wmf, 10, where=where))

    page.reload()
    chips = [f"Brand Acme or {MARKUP}", "Price up to 50.5", "In stock yes", "Added from Jan 10, 2024"]
    expect(page.locator(".chip.on")).to_have_text(chips)
    first = wmf.recommend([10], n=1, where=where, columns=True).iloc[0]
    tags = [first.brand, f"Price {first.price}", "In stock", f"Added {first.added:%b} {first.added.day}, 2024"]
    expect(page.locator(".card").first.locator(".tags li")).to_have_text(tags)
    page.locator(".card .name").first.click()
    expect_cards(page, neighbors(wmf, first["item"], where=where))

    page.goto(f"{server.url}#taste?like=1007&max.price=0")
    expect(page.locator("#nothing")).to_have_text("No item passes these filters.")
    page.get_by_role("button", name="Clear filters").click()
    expect_cards(page, top(wmf, history=[1007]))


def test_a_users_latest_events_and_the_hybrids_reasons(page, visit, rows, titles, server, tmp_path):
    model = pc.Hybrid().fit(rows, titles=titles)
    visit(model, "#user/10", events=str(tmp_path / "events.db"))
    expect_cards(page, top(model, 10))
    own = rows[rows.user == 10].iloc[::-1]
    expect(page.locator("#latest .name")).to_contain_text([titles[item] for item in own.item[:6]])
    expect(page.locator("#latest-note")).to_have_text(f"of {len(own)} events")

    words = {"like": "Similar to", "trending": "Trending now", "popular": "Popular with everyone"}
    for card, item in enumerate(top(model, 10)[:3]):
        parts = model.explain(10, item).query("source != 'base' and contribution > 0")[:3]
        expected = [
            "From a low rating of" if part.source == "history" and part.value < 3
            else words.get(part.reason, part.reason.capitalize())
            for part in parts.itertuples()
        ]  # fmt: skip
        assert expected
        expect(page.locator(".card").nth(card).locator(".reason")).to_contain_text(expected)

    event = {"user": 10, "item": top(model, 10)[0], "value": 4, "time": "2025-03-04T05:06:00Z"}
    assert page.request.post(f"{server.url}events", data={"events": [event]}).ok
    page.clock.run_for(3000)
    expect_cards(page, top(model, 10, history={event["item"]: 4}))
    newest = page.locator("#latest li").first
    expect(newest).to_contain_text(titles[event["item"]])
    expect(newest).to_contain_text(re.compile(r"Mar 4, 2025, 5:06\sAM UTC · live4 ★"))


@pytest.mark.parametrize("goal", ["rating", "ranking"])
def test_a_report_is_one_page_in_which_titles_stay_text(browser, goal, tmp_path):
    rows = make_ratings(300, 80).assign(user=lambda frame: "person" + frame.user.astype(str))
    titles, models = dict.fromkeys(rows.item, MARKUP), {MARKUP: pc.TruncatedSVD(), "$a_": pc.ItemKNN()}
    pc.compare(models, rows, goal=goal, titles=titles, report=tmp_path / "report.html")
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert len(loaded) >= 3
    assert all(loaded)
    expect(page.locator("article li").first).to_contain_text(MARKUP)
    expect(page.locator("table").first).to_contain_text(MARKUP)
    assert page.title() != "run"
    assert not re.search(r"person\d", page.content())
    for media, width in (("screen", 390), ("print", 673)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert fits(page)
    page.close()
