"""The page as Chromium lays it out."""

import shutil

import pytest

from tests.reporting import cases

pytestmark = [
    pytest.mark.browser,
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
]

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
FAULTS = """() => {
  const faults = [], box = element => element.getBoundingClientRect();
  const inside = (a, b) =>
    a.left > b.left - 1 && a.right < b.right + 1 && a.top > b.top - 1 && a.bottom < b.bottom + 1;
  const meet = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const plot of document.querySelectorAll("figure svg")) {
    const labels = [...plot.querySelectorAll("text")];
    if (!labels.length) faults.push("a plot has no labels");
    labels.forEach((label, index) => {
      const {a, b} = label.getScreenCTM(), text = label.textContent;
      const pixels = Math.hypot(a, b) * parseFloat(getComputedStyle(label).fontSize);
      if (pixels < 9) faults.push(`too small: ${text}`);
      if (!inside(box(label), box(plot))) faults.push(`clipped: ${text}`);
      if (labels.slice(0, index).some(other => meet(box(label), box(other))))
        faults.push(`overlaps: ${text}`);
    });
  }
  for (const element of document.querySelectorAll("figure, td, th, p, h1"))
    if (element.scrollWidth > element.clientWidth + 1) faults.push(`spills: ${element.innerText}`);
  for (const name of document.querySelectorAll("td bdi"))
    if (box(name).width < 40 && name.getClientRects().length > 1)
      faults.push(`squeezed: ${name.innerText}`);
  const tags = [...document.querySelectorAll(".tag")];
  tags.forEach((tag, index) => {
    if (!inside(box(tag), box(tag.parentElement))) faults.push(`clipped: ${tag.innerText}`);
    if (tags.slice(0, index).some(other => meet(box(tag), box(other))))
      faults.push(`overlaps: ${tag.innerText}`);
  });
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def tab(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.mark.parametrize(
    ("data", "options", "loadings", "count"),
    [
        (cases.images, {"n_components": 2}, "svg", 2),
        (cases.genes, {"n_components": 30}, "table", 12),
        (cases.plain, {"n_components": 2}, "svg", 2),
        (cases.climate, {"n_components": 2}, "svg", 2),
        (cases.scan, {"n_components": 1, "sample_axes": ("y", "x")}, "svg", 1),
        (cases.table, {"n_components": 2}, "table", 2),
    ],
)
def test_the_page_is_clean(tab, tmp_path, data, options, loadings, count):
    url = cases.write_report(tmp_path, data(), **options).as_uri()
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))  # blocked loads land here
    tab.goto(url)
    assert [each for each in requests if not each.startswith("data:")] == [url]
    assert complaints == []
    assert tab.locator(f"section:has(h2:text('Loadings')) figure {loadings}").count() == count
    for width in (1280, 800, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(FAULTS) == [], width


def test_names_are_shown_as_they_were_written(tab, tmp_path):
    tab.goto(cases.write_alarming_report(tmp_path, cases.named()).as_uri())
    for table in (".bars", ".correlations", ".ranking"):
        assert set(tab.locator(f"{table} bdi").all_inner_texts()) >= set(cases.NAMES)
    assert tab.locator("script, img").count() == 0
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate(FAULTS) == []
    tab.add_style_tag(content="svg text { font-size: 30px !important; }")
    assert "clipped: 100%" in tab.evaluate(FAULTS)  # so the check can see a fault
