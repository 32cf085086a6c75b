import base64
import pickle
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

import phifit
from phifit.display.report import report_html, write_report

HOUSES = phifit.example("houses")
SVG = "data:image/svg+xml;base64,"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if self.tags and data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data)

    def pictures(self):
        assert all(link.startswith(SVG) for link in self.links)
        return [ElementTree.fromstring(base64.b64decode(link.removeprefix(SVG))) for link in self.links]


def test_a_report_holds_the_fit_its_equation_and_the_bad_lines(tmp_path):
    fit, figures = phifit.fit("y ~ x", phifit.example("lecture")), plt.get_fignums()
    write_report(fit, tmp_path / "fit.html", title="Thirteen points and two more")
    page = Page((tmp_path / "fit.html").read_text(encoding="utf-8"))
    assert page.texts["h1"] == ["Thirteen points and two more"]
    assert {"Coefficients", "Equation", "Flagged rows", "Diagnostics"} <= set(page.texts["h2"])
    assert f"{23705 / 56756:.2f}" in page.texts["td"] and fit.equation("excel") in page.texts["pre"]
    flagged = np.reshape(page.texts["td"][-10:], (2, 5))
    assert flagged[:, :3].tolist() == [["15", "0.5", "3.9"], ["16", "3.8", "0.3"]]
    assert len(page.pictures()) == 5 and plt.get_fignums() == figures


@pytest.mark.parametrize(
    ("make", "pictures"),
    [
        (lambda: phifit.fit("price ~ area + age + district", HOUSES, penalty=phifit.Lasso()), 3),
        (lambda: pickle.loads(pickle.dumps(phifit.fit("price ~ area + age", HOUSES))), 1),
        (lambda: phifit.fit_quantiles("price ~ area", HOUSES, [0.1, 0.5, 0.9]), 3),
        (lambda: phifit.fit_kernel("price ~ area", HOUSES), 5),
        (lambda: phifit.compare("price ~ area", HOUSES), 1),
        (lambda: phifit.fit_groups("price ~ area", HOUSES, by="district"), 1),
    ],
)
def test_every_kind_of_result_has_a_report(make, pictures):
    result = make()
    page = Page(report_html(result))
    assert len(page.pictures()) >= pictures and page.texts["h1"] == [result.formula]
    assert page.texts.get("li", []) == list(result.notes)


def test_too_few_rows_are_not_declared_free_of_outliers():
    fit = phifit.fit("y ~ x", {"x": [0, 1, 2], "y": [0, 9, 1]})
    paragraphs = Page(report_html(fit)).texts["p"]
    assert fit.outlier_rule.notes[0] in paragraphs and not any("No row lies" in text for text in paragraphs)


def test_users_text_stays_text():
    name, label = '"><script>温度{{7*7}}', "</td><b>&amp;\x07"
    data = {name: [1, 3, 2, 5, 4, 7, 6, 9], "x": range(8), "g": ["!", label] * 4}
    page = Page(report_html(phifit.fit(f"`{name}` ~ x + g", data), title="</title><i>"))
    assert not {"script", "b", "i"} & set(page.tags) and page.texts["title"] == ["</title><i>"]
    assert r"g[T.</td><b>&amp;\x07]" in page.texts["td"]
    assert name in list(page.pictures()[0].itertext())
