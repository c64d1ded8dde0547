import itertools
import json
import re

import pytest
from browser import Browser
from support import QUICK, cli
from test_limit import program

HOSTILE = "</script><img src=x onerror=window.injected=1><!--"
CONTROL = 2
ARROW_RIGHT = "\ue014"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.driver.quit()


@pytest.fixture(scope="module")
def comparison(model, tmp_path_factory):
    page = tmp_path_factory.mktemp("comparison") / "page.html"
    peers = "tcmalloc,default,jemalloc,glibc-tuned,libtorch-huge,memplan+tcmalloc,/no/such.so"
    flags = ("--against", peers, "--memory-limit", "1G", "--warm-up", 40)
    flags += ("--require", "peak_rss<=1000")
    cli("compare", model, "--input", "1..2,3,32..96,32..96", *QUICK, *flags, "--html", page)
    return page


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """A thousand buffers that fill the chart's lowest third, and one above them at time 170."""
    folder = tmp_path_factory.mktemp("steps")
    rows = "".join(f"{n},{n},{n + 1},1127777,aten::add,block{n}\n" for n in range(1000))
    rows = "id,lower,upper,size,Op,module\n" + rows + "tall,170,171,2255000,aten::mm,head\n"
    (folder / "steps.csv").write_text(rows)
    cli("report", folder / "steps.csv", "-o", folder / "page.html")
    return folder / "page.html"


def length_of(browser):
    start, end = browser.view()["time"]
    return end - start


def low_point(browser, scroll="center"):
    box = browser.box("canvas", scroll)
    return box["left"] + box["width"] / 2, box["bottom"] - 50


def test_a_comparison_leads_with_its_verdict_and_explains_its_terms(browser, comparison):
    assert not re.search("https?://", comparison.read_text())
    browser.open(comparison)
    assert browser.box(".verdict")["top"] < browser.box("svg")["top"] < browser.box("table")["top"]
    assert "latency" in browser.text(".verdict")
    picture = browser.value("document.querySelector('svg').textContent")
    assert all(name in picture for name in ("default", "memplan", "tcmalloc", "peak memory"))
    text = browser.text()
    for words in ("too noisy to tell", "Memory over time", "memory_limit, 1 GiB", "each shape"):
        assert words in text
    assert all(words in text for words in ("Deviations", "aten::conv2d", "The peak by module"))
    assert not re.search(r"\btie\b|grows by|undefined|NaN|c10|\d [kMG]B", text)
    assert "Latency against the fastest peer" in text
    assert browser.text(".met").startswith("peak_rss<=1000 was met")
    assert browser.text(".missed").startswith("/no/such.so (missing)")
    assert browser.text("#next")


def test_pages_with_a_failed_arm_or_a_whole_program_open(browser, model, tmp_path):
    page = tmp_path / "page.html"
    flags = ("--input", "1,3,32,32", *QUICK, "--memory-limit", "1M", "--require", "p99<1")
    cli("compare", model, *flags, "--against", "tcmalloc", "--html", page, status=1)
    browser.open(page, width=390)
    assert "memplan's arm failed" in browser.text(".verdict")
    assert browser.text(".missed").startswith("memplan (failed)")
    assert "p99<1 was not measured" in browser.text()
    assert not re.search("undefined|NaN", browser.text())
    flags = ("--against", "tcmalloc", "--rounds", 2, "--html", page)
    cli("compare", *flags, "--", "echo", HOSTILE)
    browser.open(page, width=390)
    text = browser.text()
    assert all(words in text for words in (HOSTILE, "Run time", "2 times", "no shared LibTorch"))
    assert not re.search("undefined|NaN", text)
    assert browser.value("document.images.length") == 0


def test_on_a_phone_every_point_and_line_has_its_own_name_and_colour(browser, comparison):
    browser.open(comparison, width=390)
    for index, (marks, paint) in enumerate((("circle", "fill"), (".curve", "stroke"))):

        def each(selector, reading, svg=f"document.querySelectorAll('svg')[{index}]"):
            return browser.value(f"[...{svg}.querySelectorAll('{selector}')].map((n) => {reading})")

        boxes = each(".name", "n.getBoundingClientRect().toJSON()")
        assert len(boxes) == 8
        assert max(box["right"] for box in boxes) <= browser.box("svg")["right"]
        assert all(upper["bottom"] <= lower["top"] for upper, lower in itertools.pairwise(boxes))
        assert max(each(marks, "n.getBoundingClientRect().right")) < boxes[0]["left"]
        end = "n.points ? [...n.points].at(-1).y : n.cy.baseVal.value"
        places = dict(each(marks, f"[getComputedStyle(n).{paint}, {end}]"))
        starts = each(".leader", "n.points[0].y")
        assert len(places) == 8
        ends = [places[colour] for colour in each(".name", "getComputedStyle(n).fill")]
        assert ends == pytest.approx(starts, abs=0.01)  # The browser parses each to a float32.


def test_the_tip_follows_the_view_and_a_zoom_keeps_the_chosen_buffer(browser, steps):
    browser.open(steps)
    browser.press("p")
    x, y = low_point(browser)
    browser.mouse("Moved", x, y)
    before = browser.text("#tip")
    browser.press(ARROW_RIGHT)
    assert "aten::add" in before != browser.text("#tip")
    browser.press("0")
    browser.mouse("Pressed", x + 400, y, button="left", clickCount=1)
    browser.mouse("Released", x + 400, y, button="left")
    chosen = int(re.search(r"block(\d+)", browser.text("#reading"))[1])
    for _ in range(6):
        browser.click("Zoom in")
    start, end = browser.view()["time"]
    assert 170 < start < chosen < end


def test_buttons_keep_the_view_and_their_place_and_leave_the_keys_working(browser, steps):
    browser.open(steps, width=390)
    browser.click("Zoom in")
    zoomed = browser.view()["time"]
    place = browser.box(".controls")
    for _ in range(3):
        browser.click("Next buffer")
    assert (browser.view()["time"], browser.box(".controls")) == (zoomed, place)
    browser.click("Go to the peak")
    peak = sum(browser.view()["time"]) / 2
    for _ in range(4):
        browser.click("Zoom in")
    start, end = browser.view()["time"]
    assert start <= peak <= end
    browser.driver.switch_to.active_element.send_keys("0")
    assert browser.view()["time"][0] == 0


def test_the_wheel_hides_the_tip(browser, steps):
    browser.open(steps)
    x, y = low_point(browser)
    browser.mouse("Moved", x, y)
    assert not browser.value("document.querySelector('#tip').hidden")
    browser.value(
        "document.querySelector('canvas').dispatchEvent(new WheelEvent('wheel', {deltaY: 9}))"
    )
    assert browser.value("document.querySelector('#tip').hidden")


def test_requests_are_plotted_and_a_shapes_point_chooses_its_plan(browser, tmp_path):
    page = tmp_path / "page.html"
    program(f"""
        model = memplan.enable(Outer(), memory_limit=limit, name={HOSTILE!r})
        for size in (900, 1500, 3000) * 3:
            model(torch.ones(size))
            memplan.memory_of(model).wait_for_plans()
        refusal(model, torch.ones(9000))
        memplan.memory_of(model).report({str(page)!r})
    """)
    browser.open(page)
    assert all(words in browser.text() for words in ("room, ", "too_large", "served"))
    assert browser.value("document.querySelector('svg').querySelectorAll('circle').length") == 10
    assert browser.value("document.images.length") == 0
    points = browser.driver.find_elements("css selector", ".choice")
    points[1].click()
    assert browser.value("document.querySelector('select').selectedIndex") == 1
    points[0].send_keys(" ")
    assert browser.value("document.querySelector('select').selectedIndex") == 0


def test_a_tap_takes_the_nearest_buffer_and_brings_its_details_into_view(browser, steps):
    browser.open(steps, width=390)
    browser.press("p")
    box = browser.box("canvas", scroll="end")
    # The tall buffer fills the 21st of 40 columns, and the others' top is at a third of the height.
    x = box["left"] + 62 + (box["width"] - 72) * 0.5
    y = box["bottom"] - 38 - (box["height"] - 58) / 3 / 1.04
    browser.press("nnn")
    browser.box("canvas", scroll="end")
    browser.touch([(x + 7, y - 11)])
    assert "aten::mm" in browser.text("#reading")
    assert browser.box("#reading")["bottom"] <= 801


def test_the_peaks_buffers_are_named_and_lead_to_the_chart(browser, steps):
    browser.open(steps, width=390)
    browser.click("aten::add in block170 (buffer 170)")
    assert "block170" in browser.text("#reading")
    assert length_of(browser) == 40
    assert -1 <= browser.box("canvas")["top"] < browser.box("#reading")["bottom"] <= 800


def test_the_picker_names_shapes_and_agrees_with_the_chart_after_back(browser, comparison, steps):
    browser.open(comparison)
    options = browser.driver.find_elements("tag name", "option")
    labels = [option.text for option in options]
    assert len(set(labels)) == len(labels) > 5
    options[3].click()
    for leave in (
        lambda: browser.driver.get(steps.as_uri()),
        lambda: browser.click("What makes up the peak"),
    ):
        leave()
        browser.driver.back()
        assert browser.value("document.querySelector('select').value") == labels[3]
        assert f"Inputs: {labels[3].split(':')[0]}." in browser.text("#summary")


def test_the_keyboard_pans_zooms_and_reads_a_buffer(browser, steps):
    browser.open(steps)
    for _ in range(5):
        browser.click("Zoom in")
        start, end = browser.view()["time"]
        assert start < 170 < end
    browser.press(ARROW_RIGHT)
    assert browser.view()["time"][0] > start
    browser.press("0nn")
    assert (length_of(browser), "block1;" in browser.text("#reading")) == (1000, True)
    browser.press("p")
    assert (length_of(browser), "aten::mm; head" in browser.text("#reading")) == (40, True)
    browser.click("What makes up the peak")
    assert 0 <= browser.box("#peak")["top"] < 700
    assert "at time 170" in browser.text("#peak")


def test_touch_pinches_pans_reads_and_still_scrolls(browser, steps):
    browser.open(steps, width=390)
    x, y = low_point(browser)
    browser.touch([(x, y)])
    assert "aten::add" in browser.text("#reading")
    browser.touch(*([(x - gap, y), (x + gap, y)] for gap in (20, 40, 60, 80)))
    assert 200 < length_of(browser) < 400
    start = browser.view()["time"][0]
    browser.touch(*([(x - shift, y)] for shift in (0, 30, 60, 90)))
    assert browser.view()["time"][0] > start
    scrolled = browser.value("scrollY")
    browser.touch(*([(x, y - shift)] for shift in (0, 40, 80, 120)))
    assert browser.comes_true(f"scrollY > {scrolled}")


def test_the_wheel_scrolls_and_with_control_zooms_in_proportion(browser, steps):
    browser.open(steps)
    x, y = low_point(browser)
    for _ in range(20):
        browser.mouse("Wheel", x, y, deltaX=0, deltaY=-2, modifiers=CONTROL)
    length = length_of(browser)
    assert 600 < length < 900
    start = browser.view()["time"][0]
    browser.mouse("Pressed", x, y, button="left", clickCount=1)
    browser.mouse("Moved", x - 50, y, button="left")
    browser.mouse("Released", x - 50, y, button="left")
    assert browser.view()["time"][0] > start
    scrolled = browser.value("scrollY")
    browser.mouse("Wheel", x, y, deltaX=0, deltaY=100)
    assert browser.comes_true(f"scrollY > {scrolled}")
    assert length_of(browser) == pytest.approx(length)


def test_it_reads_on_a_phone_and_in_the_dark(browser, comparison):
    browser.open(comparison, width=390, theme="dark")
    nodes = "[...document.querySelectorAll('td, svg, button, select, svg text')]"
    assert browser.value(f"Math.max(...{nodes}.map((n) => n.getBoundingClientRect().right))") <= 390
    style = browser.value(
        "[getComputedStyle(document.body)].map((s) => [s.color, s.background])[0]"
    )
    ink, paper = (int(re.search(r"\d+", colour)[0]) for colour in style)
    assert paper < 60 < 200 < ink


def test_a_tip_at_the_windows_bottom_is_whole(browser, comparison):
    browser.open(comparison)
    browser.mouse("Moved", *low_point(browser, scroll="end"))
    tip = browser.box("#tip")
    assert tip["height"] > 40
    assert tip["bottom"] <= 800


def test_axes_are_round_and_titled_and_bars_are_true(browser, steps):
    browser.open(steps, width=390)
    for keys in ("0", "+" * 12):
        browser.press(keys)
        axes = browser.view("axes")
        times = [tick["label"] for tick in axes["times"]]
        assert len(set(times)) == len(times) > 1
        assert [tick["label"] for tick in axes["offsets"]] == ["0", "1", "2", "3"]
        assert axes["title"].endswith("MiB")
    assert browser.value("document.querySelector('.cut').closest('tr').innerText").startswith(
        "naive"
    )
    swatch, entry = browser.box(".swatch"), browser.box(".legend > span")
    assert entry["top"] <= swatch["top"] < entry["bottom"] < entry["top"] + 25


def test_sixty_thousand_buffers_with_hostile_names(browser, tmp_path):
    rows = "".join(f"{HOSTILE}{n},{n},{n + 3},64\n" for n in range(60_000))
    (tmp_path / "many.csv").write_text("id,lower,upper,size\n" + rows)
    cli("report", tmp_path / "many.csv", "-o", tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    browser.mouse("Moved", *low_point(browser))
    assert HOSTILE in browser.text("#tip")
    assert HOSTILE in browser.text("#peak")
    assert browser.value("document.images.length") == 0
    assert browser.value("document.querySelectorAll('*').length") < 1000


def test_a_chrome_trace(tmp_path):
    (tmp_path / "two.csv").write_text("id,lower,upper,size,op\na,0,2,10,add\nb,1,3,5,\n")
    cli("report", tmp_path / "two.csv", "-o", tmp_path / "chrome.json")
    events = json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    assert [event["args"]["bytes"] for event in events if event["ph"] == "C"] == [10, 15, 5, 0]
    assert [event["ts"] for event in events if event["ph"] in "be"] == [0, 2, 1, 3]
    assert events[0]["name"] == "add"
