"""Reads HTML back: its text, and the values that its plots draw."""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()
        self.open = []

    def handle_starttag(self, tag, attrs):
        if tag != "meta":
            self.open.append(tag)
            self.tree.start(tag, dict(attrs))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.tree.end(tag)

    def handle_data(self, data):
        if "style" not in self.open:
            self.tree.data(data)


def parse(html):
    """Every tag must be closed in its place."""
    parser = _Parser()
    parser.feed(html)
    assert parser.open == []
    return parser.tree.close()


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def with_id(page, id_):
    return [text_of(element) for element in page.iterfind(f".//*[@id='{id_}']")]


def section(page, heading):
    (found,) = [s for s in page.iter("section") if s.findtext("h2", "").startswith(heading)]
    return found


def cells(table):
    return [[text_of(cell) for cell in row] for row in table.iter("tr")]


def scale(labels, side):
    """From a path's units to values, as a reader would go by the axis's labels."""
    ticks = [(10 * float(label.get(side).rstrip("%")), float(label.text)) for label in labels]
    return np.polynomial.Polynomial.fit(*zip(*ticks, strict=True), deg=1)


def corners(element, style):
    paths = "".join(path.get("d") for path in element.iterfind(f".//path[@class='{style}']"))
    return np.array(re.findall(r"(\d+) (\d+)", paths), dtype=float).reshape(-1, 2)


def drawn(figure, style):
    """The x and the y values of a chart's series."""
    *labels, _title = figure.iter("text")
    x = scale([label for label in labels if label.get("text-anchor") == "middle"], "x")
    y = scale([label for label in labels if label.get("text-anchor") == "end"], "y")
    points = corners(figure.find("div"), style)
    return x(points[:, 0]), y(points[:, 1])
