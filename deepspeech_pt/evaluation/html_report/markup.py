"""The page is built as a tree, so that no text can become markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

Content = Element | str | None


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """`name` is "div" or "div.class". An underscore in an attribute's name stands for a hyphen."""
    name, *classes = name.split(".")
    element = Element(name, {key.replace("_", "-"): str(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif item and len(element):
            element[-1].tail = (element[-1].tail or "") + item
        elif item:
            element.text = (element.text or "") + item
    return element


def table(headings: Iterable[str], rows: Iterable[Iterable[Content]]) -> Element:
    head = tag("tr", *(tag("th", heading, scope="col") for heading in headings))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))


def facts(style: str, values: Iterable[tuple[str, str]]) -> Element:
    pairs = (tag("div", tag("dt", name), tag("dd", value)) for name, value in values)
    return tag(f"dl.{style}", *pairs)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
