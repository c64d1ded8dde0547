import html
import json
import os
import re
import shutil

import pytest
from support import QUICK, cli, run

HOSTILE = "</script><img src=x onerror=window.injected=1><!--"

# Hovers over the lowest buffers, zooms, and leaves what it saw in the page.
PROBE = """<script>
const canvas = document.querySelector("canvas");
const box = canvas.getBoundingClientRect();
const at = { clientX: box.left + box.width / 2, clientY: box.bottom - 42 };
canvas.dispatchEvent(new PointerEvent("pointermove", at));
const before = canvas.dataset.view;
canvas.dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: -1 }));
const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
document.body.append(Object.assign(document.createElement("output"), { textContent: JSON.stringify({
  text: document.querySelector("main").innerText, tip: document.getElementById("tip").textContent,
  zoomed: before !== canvas.dataset.view, elements: document.querySelectorAll("*").length,
  images: document.images.length, colours: new Set(new Uint32Array(pixels.buffer)).size }) }));
</script>"""


def open_in_browser(page):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    page.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=1280,900",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = run("chromium", *flags, f"--user-data-dir={page.parent}/profile", page.as_uri()).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))


def test_a_comparison_page(model, tmp_path):
    cli("compare", model, "--input", "2,3,32,32", *QUICK, "--html", tmp_path / "page.html")
    assert not re.search("https?://", (tmp_path / "page.html").read_text())
    seen = open_in_browser(tmp_path / "page.html")
    for expected in (
        "Latency",
        "Deviations",
        "Strategies",
        "by operator",
        "aten::conv2d",
        "by module",
    ):
        assert expected in seen["text"]
    assert seen["zoomed"]
    assert seen["colours"] > 3


def test_sixty_thousand_buffers_with_hostile_names(tmp_path):
    rows = "".join(f"{HOSTILE}{n},{n},{n + 3},64\n" for n in range(60_000))
    (tmp_path / "many.csv").write_text("id,lower,upper,size\n" + rows)
    cli("report", tmp_path / "many.csv", "-o", tmp_path / "page.html")
    seen = open_in_browser(tmp_path / "page.html")
    assert HOSTILE in seen["tip"]
    assert HOSTILE in seen["text"]
    assert seen["images"] == 0
    assert seen["elements"] < 1000


def test_a_chrome_trace(tmp_path):
    (tmp_path / "two.csv").write_text("id,lower,upper,size\na,0,2,10\nb,1,3,5\n")
    cli("report", tmp_path / "two.csv", "-o", tmp_path / "chrome.json")
    events = json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    assert [event["args"]["bytes"] for event in events if event["ph"] == "C"] == [10, 15, 5, 0]
    assert [event["ts"] for event in events if event["ph"] in "be"] == [0, 2, 1, 3]
