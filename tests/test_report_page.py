"""The page, in real Chromium."""

import shutil

import nights
import pytest
from msgspec.structs import replace

from benchmarks.simulation.series import simulate
from forgekernel.history.analysis import analyse
from forgekernel.report import page

PAGES = {
    "red": nights.two_nights,
    "hostile": nights.hostile,
    "year": lambda: (None, analyse(simulate(12, 365))),
    "nothing": lambda: nights.night_of([nights.unmeasured("pending")], status="interrupted"),
}
LEAST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const ground = e => (c => c == 'rgba(0, 0, 0, 0)' ? ground(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
  return Math.min(...[...document.querySelectorAll('body *')]
    .filter(e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim()) && e.tagName != 'title')
    .map(e => light(getComputedStyle(e)[e.tagName == 'text' ? 'fill' : 'color']) / light(ground(e)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs Playwright: install the dev extra")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium: run scripts/install-browser")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page with every fold undone, and holds that it asks for nothing but itself."""
    tab, file, events = browser.new_page(), tmp_path / "report.html", []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def opened(night, trends):
        file.write_text(page.render(night, trends))
        tab.goto(file.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return tab

    yield opened
    tab.close()
    assert set(events) == {file.as_uri()}


def test_the_first_screen_says_what_broke_since_when_and_what_changed(show):
    tab = show(*nights.two_nights())
    assert tab.inner_text("h1") == "kernels/ce.py takes 3.0% longer"
    assert tab.locator(".answers b").all_inner_texts() == ["Yes", "No", "No"]
    finding = tab.locator("#kernel .finding")
    for fact in ("v128k", "2026-03-02 02:00 UTC", "commit 111111111111 → 222222222222"):
        assert fact in finding.inner_text()
    box = finding.bounding_box()
    assert box["y"] + box["height"] < tab.viewport_size["height"]
    assert "1.200×\n1.195 to 1.205" in tab.inner_text("#speedups")
    assert "1.469 ms\t1.762 ms" in tab.inner_text("#ncu")
    assert "489 MB" in tab.inner_text("#memory")
    assert "580.178.04" in tab.inner_text("#environment")
    assert "simulated" not in tab.inner_text("body").lower()


def test_marks_stand_where_their_axis_says(show):
    tab = show(*nights.night_of([nights.gate_of("attention", "a.py", {"mha-4k": 1.2}, 1)]))

    def centre(selector, text=None):
        box = tab.locator(selector, has_text=text).first.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    for width in (380, 1100):
        tab.set_viewport_size({"width": width, "height": 800})
        for mark, label in ((".dot", "1.2"), (".unity", "1.0"), (".limit", "0.9")):
            assert centre(f"#speedups {mark}")[0] == pytest.approx(centre("#speedups text", label)[0], abs=1.5)
        assert centre("#trends .dot")[1] == pytest.approx(centre("#trends text", "1.20")[1], abs=2)
        # FlashAttention 3 reaches about 580 TFLOP/s, which is 0.76 of the way from 100 to 1,000.
        low, high = (tab.locator(f"#roofline text[x='-7']:text-is('{each}')").bounding_box() for each in (100, "1,000"))
        share = (low["y"] + low["height"] / 2 - centre("#roofline .dot.theirs")[1]) / (low["y"] - high["y"])
        assert share == pytest.approx(0.76, abs=0.03)


def test_host_bound_steps_are_marked_in_words_and_a_missing_window_has_its_reason(show):
    gates = [
        nights.gate_of("attention", "a.py", {"mha-16k": 1}, 1),
        nights.gate_of("cross_entropy", "c.py", {"v128k": 1}, 1),
    ]
    attention, entropy = show(*nights.night_of(gates)).locator("#windows .card").all_inner_texts()
    assert "host-bound" not in attention
    assert entropy.count("host-bound") == 2
    assert "No graph for liger: the step syncs the host" in entropy


def test_a_wrong_kernel_has_no_figure_and_says_why(show):
    earlier = nights.gate_of("attention", "a.py", {"mha-4k": 1.2}, 1)
    gate = nights.gate_of("attention", "a.py", {"mha-4k": 1.2}, 2, red="wrong")
    unknown = dict.fromkeys(("speedup", "speedup_low", "speedup_high", "candidate_ms", "reference_ms", "reading"))
    gate = replace(gate, points=[replace(each, reason="dq is off.", **unknown) for each in gate.points])
    tab = show(*nights.night_of([gate], [earlier], "red"))
    assert tab.inner_text("h1") == "a.py is wrong"
    for section in ("kernel", "speedups", "trends", "windows", "memory"):
        assert "dq is off." in tab.inner_text(f"#{section}")
    assert tab.locator("#speedups .dot").count() == 0
    assert tab.locator("#trends .dot").count() == 1


def test_a_year_is_labelled_simulated_and_its_step_is_drawn_on_its_night(show):
    tab = show(*PAGES["year"]())
    assert "Simulated data" in tab.inner_text("header")
    assert tab.locator(".answers b").all_inner_texts() == ["Yes", "Yes", "No"]
    assert "reference library 1.0 → 1.1" in tab.inner_text("#reference")
    assert tab.locator("#trends .card").count() == 12
    mark = tab.locator("#trends .card", has_text="k0.py fa3-fwd").locator(".change")
    assert float(mark.get_attribute("x1").rstrip("%")) == pytest.approx(100 * 328 / 365, abs=0.01)


def test_hostile_names_and_logs_stay_text(show):
    tab = show(*nights.hostile())
    assert tab.title() == "Red · forge nightly"
    assert tab.locator("script, img, [onerror], body style").count() == 0
    for place in ("h1", "#unsettled pre", "#speedups", "#trends", "#windows", "#roofline", "#ncu", "#environment"):
        assert "<script>document.title='run'</script>" in tab.inner_text(place)
    assert "{{7*7}} \\x00\\x07\\u202e" in tab.inner_text("h1")


@pytest.mark.parametrize("name", PAGES)
def test_it_is_readable_in_both_schemes_and_never_scrolls_sideways(show, name):
    tab, grounds = show(*PAGES[name]()), set()
    for scheme, width in (("light", 1100), ("dark", 380), ("light", 720)):
        tab.emulate_media(color_scheme=scheme)
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(LEAST_CONTRAST) >= 4.5
        grounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2
