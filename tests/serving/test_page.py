"""The page in real Chromium, found on PATH or named by NEXTWORD_TEST_BROWSER.

The page's clock stands still unless a test moves it, so a busy machine sets off no time-out.
"""

import os
import re
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import nextword
from http_server import served
from nextword.suggestion import complete
from slow_proxy import behind_proxy

NAMES = [os.environ.get("NEXTWORD_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
CONTEXT = "the students opened their"
NAMED_KEYS = {"\t": "Tab", "\b": "Backspace"}

pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=[*flags, "--disable-gpu"])


@pytest.fixture(scope="module")
def tab(browser):
    """The tests share it, since a new tab costs more than most of them do."""
    page = browser.new_page(has_touch=True)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    return page


@pytest.fixture
def visit(tab):
    @contextmanager
    def opened(model, path="/", api_key=None, page=tab):
        """Afterwards, no script may have failed and no other host been asked for anything."""
        errors, urls = [], []
        listeners = {
            "pageerror": lambda e: errors.append(e),
            "request": lambda r: urls.append(r.url),
        }
        with served(model, api_key) as client, behind_proxy(client) as proxy, ExitStack() as stack:
            stack.callback(page.goto, "about:blank")
            for event, listener in listeners.items():
                page.on(event, listener)
                stack.callback(page.remove_listener, event, listener)
            page.goto(proxy.url + path, timeout=120_000)
            page.proxy, page.box = proxy, page.locator("#text")
            page.words, page.problem = page.locator("#suggestions .word"), page.locator("#problem")
            yield page
        assert not errors
        assert urls
        assert all(url.startswith(proxy.url) for url in urls)

    return opened


def write(page, keys):
    """Press the keys one after another without waiting. They include those of `NAMED_KEYS`."""
    for part in filter(None, re.split("([\t\b])", keys)):
        page.keyboard.press(NAMED_KEYS[part]) if part in NAMED_KEYS else page.keyboard.type(part)


def place(page, marked):
    """Fill the box, and select what is in brackets."""
    before, selected, after = re.split(r"[][]", marked)
    page.box.fill(before + selected + after)
    ends = [len(before), len(before + selected)]
    page.box.evaluate("(box, ends) => box.setSelectionRange(...ends)", ends)


def offered(model, typed):
    return [completion.text for completion in complete(model, typed, 8)[1]]


def test_typing_shows_suggestions_and_tab_accepts_them(visit, zoo):
    offers = complete(zoo("ngram"), f"{CONTEXT} b", 8)[1]
    with visit(zoo.path("ngram")) as page:
        write(page, f"{CONTEXT} b")

        expect(page.words).to_have_text([offer.text for offer in offers])
        expect(page.locator(".probability").first).to_have_text(f"{offers[0].probability:.1%}")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Tab")
        expect(page.box).to_have_value(f"{CONTEXT} {offers[1].text} ")
        page.keyboard.press("Control+z")
        expect(page.box).to_have_value(f"{CONTEXT} b")

        page.box.fill("the ")
        page.words.get_by_text("teachers").tap()
        expect(page.box).to_have_value("the teachers ")
        page.keyboard.press("Escape")
        page.keyboard.press("Tab")
        expect(page.locator("#generate")).to_be_focused()


@pytest.mark.parametrize("lag", [None, 0.15])
def test_keys_and_accepted_words_come_out_in_order_and_spaced(visit, zoo, lag):
    steps = [
        ('"the stu', "students", '"the students '),
        (", and the teachers op", "opened", '"the students, and the teachers opened '),
        (" their ", "books", '"the students, and the teachers opened their books '),
        (
            '" the stu',
            "students",
            '"the students, and the teachers opened their books" the students ',
        ),
    ]
    with visit(zoo.path("ngram")) as page:
        page.proxy.lag = lag or 0
        for keys, word, text in steps:
            write(page, keys)
            if not lag:
                expect(page.words.first).to_have_text(word)
            write(page, "\t")
            if not lag:
                expect(page.box).to_have_value(text)
        write(page, "\t\t\t.")

        expect(page.box).to_have_value(f"{text}opened their books.")
        expect(page.problem).to_be_hidden()


def test_a_word_is_replaced_wherever_the_caret_or_the_selection_is(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        for marked, text in [
            ("the stu[] opened", "the students| opened"),
            ("the stu[]pid, slowly", "the students|, slowly"),
            ("the []opened", "the students| opened"),
            ("the [bakers] opened", "the students| opened"),
            ("the[ bakers]\nthe end", "the students |\nthe end"),
        ]:
            place(page, marked)
            write(page, "\t")
            expect(page.box).to_have_value(text.replace("|", ""))
            ends = page.box.evaluate("box => [box.selectionStart, box.selectionEnd]")
            assert ends == [text.index("|")] * 2

        page.proxy.is_open.clear()
        place(page, "the stu[]pid opened")
        write(page, "\t and bakers")
        page.proxy.is_open.set()
        expect(page.box).to_have_value("the students and bakers opened")


def test_a_backspace_waits_for_the_word_that_it_follows(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        page.proxy.is_open.clear()
        write(page, "the stu\t\b\b\b\b\bious teachers op\t\b!")
        page.proxy.is_open.set()
        expect(page.box).to_have_value("the studious teachers opened!")


def test_a_paused_server_loses_no_key_and_adds_no_word_later(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        expect(page.words.first).to_have_text("the")
        page.proxy.is_open.clear()
        write(page, "the stu\tdents op")
        expect(page.box).to_have_value("the students op")

        page.clock.fast_forward(3_000)
        expect(page.problem).to_contain_text("too slow, so no word was put in")
        page.clock.fast_forward(17_000)
        expect(page.problem).to_contain_text("does not answer")
        page.proxy.is_open.set()
        write(page, "e")

        expect(page.words.first).to_have_text("opened")
        expect(page.box).to_have_value("the students ope")
        expect(page.problem).not_to_contain_text("does not answer")


def test_a_full_stop_brings_the_next_sentences_words(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        write(page, f"{CONTEXT} books.\t")
        expect(page.box).to_have_value(f"{CONTEXT} books. the ")

        page.box.fill(f"{CONTEXT} books. The end")
        expect(page.locator("#tokens p")).to_have_text(["thestudentsopenedtheirbooks.", "Theend"])


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_neural_subword_model_offers_and_shades_whole_words(visit, zoo, is_quantized):
    model = zoo("neural", tokenizer="bpe")
    model = nextword.convert(model, "small", quantize=True) if is_quantized else model
    words = offered(model, "the well-read boys ")
    with visit(model.stored.root) as page:
        page.box.fill("the well-read boys ")

        expect(page.locator(".token")).to_have_text(["the", "well-read", "boys"])
        expect(page.words).to_have_text(words)
        write(page, "\t,")
        expect(page.box).to_have_value(f"the well-read boys {words[0]},")


def test_chinese_has_no_stray_spaces_and_an_unknown_character_stands_out(visit):
    lines = ["在LibreOffice中打开课本。"] * 9 + [f"在{rare}" for rare in "甲乙丙丁戊己庚辛壬癸子丑"]
    model = nextword.build_ngram(sentences=lines, out="model", order=3, vocab_min_count=2)
    assert model.explain(["在龘"])[0].per_token[1].surprisal_bits < 3
    with visit("model") as page:
        page.keyboard.insert_text("在Lib")
        write(page, "\t")
        expect(page.box).to_have_value("在LibreOffice ")
        keyboard = page.context.new_cdp_session(page)
        composing = {"text": "zhong", "selectionStart": 5, "selectionEnd": 5}
        keyboard.send("Input.imeSetComposition", composing)
        page.keyboard.insert_text("中")
        write(page, "\t\t")
        expect(page.box).to_have_value("在LibreOffice中打开")

        page.box.fill("在龘")
        expect(page.locator(".token.unknown")).to_have_text("龘")
        assert heat_of(page) == [pytest.approx(0, abs=0.2), 1]


def heat_of(page):
    script = "all => all.map(token => getComputedStyle(token).backgroundColor)"
    colours = page.locator(".token").evaluate_all(script)
    return [float(re.search(r"/ ([\d.]+)|$", colour)[1] or 1) for colour in colours]


def test_a_words_figures_show_by_touch_and_by_keyboard_and_markup_stays_text(visit, zoo):
    markup, model = "<img/src=x/onerror=document.title=1>", zoo("ngram", tokenizer="whitespace")
    bits = [token.surprisal_bits for token in model.explain(["the students"])[0].per_token]
    with visit(model.stored.root) as page:
        page.box.fill(f"the students {markup}")
        tokens, figures = page.locator(".token"), page.locator("#figures")
        expect(tokens).to_have_text(["the", "students", markup])
        assert heat_of(page)[1] < 0.2 < 0.4 < heat_of(page)[2]

        page.locator("#seed").press("Tab")
        expect(figures).to_have_text(f"“the”: {bits[0]:.1f} bits · 2-gram")
        page.keyboard.press("ArrowRight")
        expect(figures).to_have_text(f"“students”: {bits[1]:.1f} bits · 3-gram")
        tokens.last.tap()
        expect(figures).to_have_text(re.compile("title=1>”: .*bits.*unknown word"))
        assert (page.locator("img").count(), page.title()) == (0, "nextword")


def test_generate_finishes_the_sentence_and_then_begins_another(visit, zoo):
    sentence = zoo("ngram").generate(greedy=True)
    with visit(zoo.path("ngram")) as page:
        page.box.fill(f"{sentence[:-1]} ")
        page.locator("#temperature").fill("0")

        for text in (sentence, f"{sentence}\n{sentence}"):
            page.get_by_role("button", name="Generate").click()
            expect(page.box).to_have_value(text)
        expect(page.locator("#tokens p")).to_have_count(2)


def test_a_sample_can_be_repeated_and_its_prompt_had_back(visit, zoo):
    def sample(seed):
        settings = {"temperature": 0.8, "top_p": 0.6, "max_tokens": 7, "skip_unknown": True}
        return zoo("neural").generate("the", seed, **settings)

    with visit(zoo.path("neural")) as page:
        page.box.fill("the")
        for name, value in {"Top-p": "0.6", "Length": "7", "Seed": "5"}.items():
            page.get_by_label(name).first.fill(value)
        page.locator("#generate").click()
        expect(page.locator("#used-seed")).to_have_text("Sampled with seed 5")
        expect(page.box).to_have_value(sample(5))
        page.keyboard.press("Control+z")
        expect(page.box).to_have_value("the")

        page.locator("#seed").fill("")
        page.locator("#generate").click()
        expect(page.locator("#used-seed")).not_to_have_text("Sampled with seed 5")
        text = page.box.input_value()
        page.locator("#restore").click()
        expect(page.box).not_to_have_value(text)
        page.locator("#repeat").click()
        expect(page.box).to_have_value(text)


def test_each_failure_has_a_plain_message_that_stays_while_its_cause_does(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        page.box.fill("the " * 5001)
        expect(page.problem).to_have_text(re.compile(r"^The text is too long.* 20,000 char[^{]*$"))
        page.box.fill("the")
        expect(page.problem).to_be_hidden()

        page.proxy.is_failing = True
        write(page, " stu")
        expect(page.problem).to_have_text(re.compile(r"^The server, or a proxy[^<]* 502\. "))
        page.proxy.is_failing = False
        write(page, "d")
        expect(page.problem).to_be_hidden()

        page.proxy.cut_before = b"event: done"
        page.locator("#generate").click()
        expect(page.problem).to_contain_text("The connection broke")
        page.box.fill("the students ")
        expect(page.words.first).to_have_text("opened")
        expect(page.locator(".token")).to_have_count(2)
        expect(page.problem).to_contain_text("The connection broke")


def test_a_key_may_have_any_characters(visit, zoo):
    with visit(zoo.path("ngram"), api_key="open–sésame") as page:
        page.locator("#key").fill("open–sesame")
        page.keyboard.press("Enter")
        expect(page.problem).to_have_text("That is not this server's key.")

        page.locator("#key").fill("open–sésame")
        page.keyboard.press("Enter")
        expect(page.words.first).to_have_text("the")
        expect(page.locator("#unlock")).to_be_hidden()
        expect(page.problem).to_be_hidden()


def test_a_name_is_learned_from_one_sentence_and_can_be_forgotten(visit, zoo):
    with visit(zoo.path("ngram")) as page:
        write(page, "Dinner with Siobhan. Lunch with Sio")
        expect(page.locator(".learned .word").first).to_have_text("Siobhan")
        expect(page.locator("#history .sentence")).to_have_text(["Dinner with Siobhan."])

        page.box.fill("Tea with Sio")
        write(page, "\t")
        expect(page.box).to_have_value("Tea with Siobhan ")

        page.box.fill("Sio")
        expect(page.words.first).to_have_text("Siobhan")
        page.get_by_role("button", name="Forget all").click()
        expect(page.words).to_have_text(offered(zoo("ngram"), "Sio"))
        expect(page.locator("#learned")).to_have_text("0 sentences learned")


def test_the_example_in_the_api_reference_works_and_needs_no_other_host(visit, browser, zoo):
    with visit(zoo.path("ngram"), "/docs", page=browser.new_page()) as page:
        page.locator('[data-path="/v1/suggest"]').click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"token": "books"')
