"""The page in real Chromium, found on PATH or named by NEXTWORD_TEST_BROWSER."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from http_server import served

NAMES = [os.environ.get("NEXTWORD_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
CONTEXT = "the students opened their"

pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=flags)


@pytest.fixture
def visit(browser):
    @contextmanager
    def opened(model, path="/", api_key=None):
        """Afterwards, no script may have failed and no other host been asked for anything."""
        with served(model, api_key) as client, browser.new_context() as context:
            page, errors, urls = context.new_page(), [], []
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: urls.append(request.url))
            page.goto(client.url + path)
            yield page
        assert not errors
        assert all(url.startswith(client.url) for url in urls)

    return opened


def test_typing_shows_suggestions_and_tab_accepts_them(visit, zoo):
    offers = zoo("ngram").suggest(CONTEXT, 8, "b")
    with visit(zoo.path("ngram")) as page:
        page.keyboard.type(f"{CONTEXT} b")

        expect(page.locator("#suggestions .word")).to_have_text([word for word, _ in offers])
        expect(page.locator(".probability").first).to_have_text(f"{offers[0][1]:.1%}")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Tab")
        expect(page.locator("#text")).to_have_value(f"{CONTEXT} {offers[1][0]} ")
        page.locator("#suggestions .word").get_by_text("!").click()
        expect(page.locator("#text")).to_have_value(f"{CONTEXT} {offers[1][0]}! ")

        page.locator("#text").fill("the stu")
        page.keyboard.press("Tab")  # before the suggestions for that text can have arrived
        expect(page.locator("#text")).to_have_value("the students ")
        expect(page.locator("#suggestions .word").first).to_have_text("opened")
        page.keyboard.press("Escape")
        page.keyboard.press("Tab")
        expect(page.locator("#generate")).to_be_focused()


def test_words_are_shaded_by_surprisal_and_markup_stays_text(visit, zoo):
    markup = "<img/src=x/onerror=document.title=1>"
    with visit(zoo.path("ngram", tokenizer="whitespace")) as page:
        page.locator("#text").fill(f"the students {markup}")

        tokens = page.locator("#tokens .token")
        expect(tokens).to_have_text(["the", "students", markup])
        expect(tokens.last).to_have_attribute("title", re.compile("bits.*unknown word"))
        colours = tokens.evaluate_all("all => all.map(t => getComputedStyle(t).backgroundColor)")
        _, expected, unknown = (float(re.search(r"/ ([\d.]+)|$", c)[1] or 1) for c in colours)
        assert expected < 0.2 < 0.4 < unknown
        assert (page.locator("img").count(), page.title()) == (0, "nextword")


def test_generate_finishes_the_sentence_and_then_begins_another(visit, zoo):
    sentence = zoo("ngram").generate(greedy=True)
    with visit(zoo.path("ngram")) as page:
        page.locator("#text").fill(f"{sentence[:-1]} ")
        page.locator("#temperature").fill("0")

        for text in (sentence, f"{sentence}\n{sentence}"):
            page.get_by_role("button", name="Generate").click()
            expect(page.locator("#text")).to_have_value(text)
        expect(page.locator("#tokens p")).to_have_count(2)


def test_chinese_is_completed_without_spaces_once_the_key_is_given(visit, zoo):
    with visit(zoo.path("ngram", language="chinese"), api_key="sesame") as page:
        page.locator("#key").fill("sesame")
        page.keyboard.press("Enter")
        page.keyboard.insert_text("学生们打")

        expect(page.locator("#suggestions .word").first).to_have_text("开")
        page.keyboard.press("Tab")
        expect(page.locator("#text")).to_have_value("学生们打开")
        expect(page.locator("#unlock")).to_be_hidden()


def test_the_api_reference_needs_no_other_host(visit, zoo):
    with visit(zoo.path("ngram"), "/docs") as page:
        expect(page.locator('[data-path="/v1/suggest"]')).to_be_visible()
