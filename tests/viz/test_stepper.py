"""The stepper's page, in headless Chromium and Firefox, and its slides."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from PIL import Image

import autograd_core as ag
import nn
from tests.cases.names import SPECIAL_NAMES
from tests.helpers.browsers import launch_chromium, launch_firefox

LECTURE_HALL, PHONE = (1280, 720), (390, 700)
IS_VISIBLE = "element => getComputedStyle(element).visibility == 'visible'"


def find_executable(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium(find_executable("chromium")) as driver:
        yield driver
    assert driver.errors == []


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with launch_firefox(find_executable("firefox-esr"), tmp_path_factory.mktemp("profile")) as driver:
        yield driver


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def mlp_page(tmp_path_factory):
    ag.manual_seed(0)
    path = tmp_path_factory.mktemp("mlp") / "steps.html"
    ag.stepper(nn.MLP([2, 3, 1])(ag.tensor([1.0, -2.0])).sum()).save(path)
    return path


def open_stepper(browser, stepper, directory, size=LECTURE_HALL):
    stepper.save(directory / "steps.html")
    browser.open_file(directory / "steps.html", *size)


def query_visible(browser, selector, expression="element.textContent"):
    elements = f"[...document.querySelectorAll({selector!r})].filter({IS_VISIBLE})"
    return browser.evaluate(f"{elements}.map(element => {expression})")


def get_rectangles(browser, selector):
    return query_visible(browser, selector, "element.getBoundingClientRect().toJSON()")


def get_text(browser, selector):
    return query_visible(browser, selector)[0]


def get_scale(browser):
    return browser.evaluate("document.getElementById('view').getScreenCTM().a")


def is_inside(inner, outer):
    return all(
        outer[start] - 1 <= inner[start] and inner[end] <= outer[end] + 1
        for start, end in [("left", "right"), ("top", "bottom")]
    )


def read_results(browser):
    """Return the last side of each equation in the panel, by its first side."""
    sides = "[...element.querySelectorAll('.side')].map(side => side.textContent.replace(/\\s/g, ''))"
    return {first: last.removeprefix("=") for first, *_, last in query_visible(browser, ".equation", sides)}


def test_stepping_shows_computed_values(browser, tmp_path):
    x, w = ag.scalar(0.7), ag.scalar(-1.3)
    s = w * x
    h = s.tanh()
    y = h * x
    open_stepper(browser, ag.stepper(y), tmp_path)
    y.backward()
    assert "−0.91" not in query_visible(browser, "#diagram text")
    displayed = {}
    for step in range(1, 8):
        browser.click("#next") if step % 2 else browser.press_key("ArrowRight")
        assert get_text(browser, "#count") == f"{step} / 7"
        assert get_text(browser, "#phase") == ("forward" if step <= 3 else "backward")
        assert "−0.91" in query_visible(browser, "#diagram text")
        assert bool(query_visible(browser, "[data-role=grad]")) == (step > 3)
        displayed |= read_results(browser)
    for name, tensor in {"x": x, "w": w, "s": s, "h": h, "y": y}.items():
        assert float(displayed[f"dy/d{name}"].replace("−", "-")) == pytest.approx(tensor.grad.item(), rel=1e-3)
    for key, step in [("ArrowRight", 7), ("ArrowLeft", 6), ("Home", 0), ("PageDown", 1), ("End", 7)]:
        browser.press_key(key)
        assert get_text(browser, "#count") == f"{step} / 7"
    browser.click("#back")
    browser.click("#slider")  # at its center
    assert get_text(browser, "#count") in ("3 / 7", "4 / 7")


@pytest.mark.parametrize(("size", "min_font_size"), [(LECTURE_HALL, 16), (PHONE, 9.5)])
def test_each_step_shows_op_and_operands_legibly(browser, mlp_page, size, min_font_size):
    browser.open_file(mlp_page, *size)
    (stage,) = get_rectangles(browser, "main")
    for _ in range(9):
        browser.press_key("ArrowRight")
        edge_ids = query_visible(browser, ".active", "element.dataset.owner")
        for box_id in {box_id for edge_id in edge_ids for box_id in edge_id.split("-")}:
            assert all(is_inside(box, stage) for box in get_rectangles(browser, f"[data-owner={box_id}]"))
        assert 14 * get_scale(browser) >= min_font_size  # matrix entries are 14 points high
        assert all(side["right"] <= size[0] for side in get_rectangles(browser, ".side"))
    assert len(set(edge_ids)) == 4  # the first layer: its box, its output, and the edges to its weight and bias
    assert browser.errors == []


def test_controls_fit_a_phone(browser, mlp_page):
    browser.open_file(mlp_page, *PHONE)
    screen = {"left": 0, "top": 0, "right": PHONE[0], "bottom": PHONE[1]}
    assert all(is_inside(control, screen) for control in get_rectangles(browser, "nav > *"))
    assert min(button["width"] for button in get_rectangles(browser, "button")) >= 40
    assert get_rectangles(browser, "#slider")[0]["width"] >= 300
    browser.click("#fit")
    assert is_inside(get_rectangles(browser, "#view")[0], get_rectangles(browser, "main")[0])


def test_pinch_zooms_and_drag_pans(browser, mlp_page):
    browser.open_file(mlp_page, *PHONE)
    scale = get_scale(browser)
    browser.move_fingers([(160, 200), (220, 200)], [(130, 200), (250, 200)])
    assert get_scale(browser) == pytest.approx(2 * scale, rel=0.02)
    (before,) = get_rectangles(browser, "#view")
    browser.move_fingers([(200, 200)], [(150, 230)])
    (after,) = get_rectangles(browser, "#view")
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((-50, 30), abs=1)
    browser.press_key("ArrowRight")
    assert get_scale(browser) == pytest.approx(2 * scale, rel=0.02)


def test_mouse_pans_and_zooms(chromium, mlp_page):
    chromium.open_file(mlp_page, *LECTURE_HALL)
    page, diagram = chromium.page, chromium.page.locator("#view")
    page.click("#fit")
    start = diagram.bounding_box()
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(350, 320, steps=3)
    page.mouse.up()
    assert diagram.bounding_box()["x"] == pytest.approx(start["x"] + 50, abs=1)
    page.click("#in")
    assert diagram.bounding_box()["width"] == pytest.approx(1.3 * start["width"], rel=0.01)
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"document.getElementById('view').getBoundingClientRect().width > {3 * start['width']}")
    page.click("#fit")
    assert diagram.bounding_box() == pytest.approx(start, abs=1)


def test_arrows_point_backward_in_backward_steps(chromium, mlp_page):
    chromium.open_file(mlp_page, *LECTURE_HALL)
    for step in range(1, 10):
        chromium.press_key("ArrowRight")
        lines = get_rectangles(chromium, ".active:not([data-role=frame]) > path[stroke]")
        arrowheads = get_rectangles(chromium, ".active > path:not([stroke])")
        assert len(lines) == len(arrowheads)
        assert bool(lines) == (step != 5)  # the seed has no edge
        assert all((head["right"] > line["right"]) == (step < 5) for line, head in zip(lines, arrowheads))


def test_folded_box_shows_gradient_when_it_is_computed(chromium, tmp_path):
    x = ag.randn(1, 1, 16, 16)
    loss = nn.Sequential(nn.Conv2d(1, 1, 3), nn.ReLU(), nn.Flatten(), nn.Linear(196, 2))(x).sum()
    open_stepper(chromium, ag.stepper(loss), tmp_path)
    assert "Conv2d + ReLU" in query_visible(chromium, "[data-owner=n1] text")
    history = []
    for _ in range(11):
        chromium.press_key("ArrowRight")
        roles = query_visible(chromium, "[data-owner=n1]", "element.dataset.role")
        history.append((get_text(chromium, "#title"), "grad" in roles, "parameter-grad" in roles))
    expected = [("linear", False, False), ("reshape", True, False), ("ReLU", True, False), ("convolution", True, True)]
    assert history[-4:] == expected

    def build_residual():
        x = ag.randn(1, 4, 8, requires_grad=True)
        return nn.MultiheadAttention(8, 2)(x, x, x)[0].sum()

    # The input's gradient is complete only after the last of the ops in the box that follows it.
    open_stepper(chromium, ag.stepper(build_residual()), tmp_path)
    chromium.press_key("End")
    assert query_visible(chromium, "[data-owner=n0][data-role=grad]")
    chromium.press_key("ArrowLeft")
    assert not query_visible(chromium, "[data-owner=n0][data-role=grad]")


def test_panel_scrolls_to_top_at_each_step(chromium, mlp_page):
    chromium.open_file(mlp_page, 390, 400)
    chromium.press_key("End")
    chromium.press_key("ArrowLeft")
    chromium.press_key("ArrowLeft")
    assert chromium.evaluate(
        "document.querySelector('aside').scrollTop = 999, document.querySelector('aside').scrollTop"
    )
    chromium.press_key("ArrowRight")
    panel = "document.querySelector('aside')"
    assert chromium.evaluate(f"[{panel}.scrollTop, {panel}.scrollHeight > {panel}.clientHeight]") == [0, True]


def test_two_steppers_are_independent_and_escape_names(chromium):
    page, names = chromium.page, [*SPECIAL_NAMES, "<!--<script>"]
    total = sum(ag.scalar(1.0, name=name) for name in names)
    page.set_content(ag.stepper(total)._repr_html_() + ag.stepper(ag.scalar(1.0).exp())._repr_html_())
    first, second = page.frame_locator("iframe").nth(0), page.frame_locator("iframe").nth(1)
    assert second.locator("#count").inner_text() == "0 / 3"
    assert [text.strip() for text in first.locator(".side:first-child").all_text_contents()] == names
    first.locator("#next").click()
    page.keyboard.press("ArrowRight")
    assert re.match("2 /", first.locator("#count").inner_text())
    assert second.locator("#count").inner_text() == "0 / 3"


def test_initially_hidden_frame_opens_at_readable_scale(chromium):
    page, frame = chromium.page, ag.stepper(nn.LeNet5()(ag.randn(1, 1, 28, 28)).sum())._repr_html_()
    page.set_content(f"<main hidden>{frame}</main>")
    page.frames[1].wait_for_selector("#count:has-text('0 /')", state="attached")
    page.evaluate("document.querySelector('main').hidden = false")
    page.frames[1].wait_for_function("document.getElementById('view').getScreenCTM().a >= 1", timeout=20_000)
    assert page.frames[1].locator("[data-owner=n0]").first.bounding_box()["x"] > 0


def test_options_apply_to_diagram_and_equations():
    x = ag.scalar(0.123456).named("x", latex=r"\theta")
    assert "0.1235" in ag.stepper(x.exp()).html()
    assert not re.search(r">[^<]*0\.123", ag.stepper(x.exp(), digits=2).html())
    symbolic = ag.stepper(x.exp(), values=False, theme="dark").html()
    assert not re.search(r">[^<{]*\d\.\d", symbolic[symbolic.index("<main>") : symbolic.index("const PADDING")])
    assert "<title>θ</title>" in symbolic
    assert "--background: #14181d" in symbolic
    assert ">7<" in ag.stepper(x * 1, gradient=7.0).html()


def test_slides_build_up_in_each_format(tmp_path):
    x = ag.scalar(2.0)
    stepper = ag.stepper(x.exp())
    for name in "step.svg", "step.png", "steps.pdf":
        stepper.save(tmp_path / name)
    assert {Image.open(path).size for path in tmp_path.glob("step-0[0-3].png")} == {(1920, 1080)}
    slides = [ElementTree.parse(path) for path in sorted(tmp_path.glob("*.svg"))]
    counts = [[text.text for text in slide.iterfind(".//{*}text")].count("7.389") for slide in slides]
    assert counts[0] == 0 < counts[2] < counts[3]  # the value, and then the gradient as well
    command = [find_executable("pdftotext"), tmp_path / "steps.pdf", "-"]
    pages = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\f")[:-1]
    assert ["7.389" in page for page in pages] == [False, True, True, True]
    with pytest.raises(ValueError, match=r"path must end in .*steps\.gif"):
        stepper.save(tmp_path / "steps.gif")


def test_too_many_steps_raise(tmp_path):
    outputs = [ag.scalar(1.0)]
    for _ in range(2001):
        outputs.append(outputs[-1] + 1)
    with pytest.raises(ValueError, match="at most 2,000 ops"):
        ag.stepper(outputs[-1])
    with pytest.raises(ValueError, match="at most 202 steps can be saved as slides, got 204"):
        ag.stepper(outputs[101]).save(tmp_path / "steps.pdf")
