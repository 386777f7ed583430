"""What is measured in a page. docs/pagestats.md defines each measure."""

import re
from collections.abc import Mapping

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from betimes.pagestats.page import Stats


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


SEMANTIC = _names(
    "article aside details dialog figcaption figure footer header hgroup main nav search section "
    "summary address blockquote h1 h2 h3 h4 h5 h6 p pre dd dl dt li menu ol ul caption th fieldset "
    "label legend abbr cite code data del dfn em ins kbd mark q samp strong time var"
)
GENERIC = _names("div span b i u big blink center font marquee nobr strike tt")

_UNSEEN = _names("datalist desc iframe noembed noframes noscript rp script style template title")
_BLOCKS = _names(
    "address article aside blockquote br button caption center dd details dialog dir div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing "
    "main menu nav ol optgroup option p plaintext pre rt search section select summary table td "
    "text textarea th tr ul xmp"
)
_NOTED = _UNSEEN | _BLOCKS | {"a", "area"}
_HIDING_STYLE = re.compile(r"(?:^|;)\s*display\s*:\s*none", re.IGNORECASE)

# Chinese and Japanese put no spaces between words, so each character counts as one.
_HAN_AND_KANA = re.compile(
    "[\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
_WIDE_PUNCTUATION = re.compile("[\u3001-\u303f\u30fb\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]")


def measure(html: str, encoding: str) -> Stats:
    # Events would copy the chosen <option> into <selectedcontent>, and count it twice.
    tree = LexborHTMLParser(html, options=LexborDocumentOptions.WO_EVENTS)
    assert tree.root is not None, "the parser adds <html> to any input"
    tags: dict[str, int] = {}
    blocks: list[LexborNode] = []
    unseen: list[LexborNode] = []
    links = 0
    # One walk for everything: a selector costs a walk of its own for each name in it.
    for node in tree.root.traverse():
        tag = node.tag or "-comment"
        tags[tag] = tags.get(tag, 0) + 1
        if tag in _NOTED:
            if tag in _BLOCKS:
                blocks.append(node)
            elif tag in _UNSEEN:
                unseen.append(node)
            elif "href" in node.attrs:
                links += 1
    tags.pop("-comment", None)
    title = _title(unseen)
    pieces = _visible_text(tree, blocks, unseen).split()
    text = " ".join(pieces)
    return Stats(
        title=title,
        encoding=encoding,
        tag_count=sum(tags.values()),
        tags=tags,
        text=text,
        words=_count_words(text, len(pieces)),
        links=links,
        semantic_score=_semantic_score(tags),
    )


def _title(nodes: list[LexborNode]) -> str | None:
    for node in nodes:
        if node.tag == "title" and not _is_in_drawing(node):
            return " ".join(node.text().split()) or None
    return None


def _is_in_drawing(node: LexborNode) -> bool:
    """SVG has a <title> of its own, which is a tooltip."""
    parent = node.parent
    while parent is not None and parent.tag != "svg":
        parent = parent.parent
    return parent is not None


def _visible_text(
    tree: LexborHTMLParser, blocks: list[LexborNode], unseen: list[LexborNode]
) -> str:
    """This takes the tree apart, so it comes last."""
    body = tree.body
    if body is None:
        return ""
    # The parser joins text with nothing between, which is right only within a line.
    for node in blocks:
        node.insert_before(b" ")
        node.insert_after(b" ")
    hidden = [
        node
        for node in body.css("[hidden], [style]")
        # A hidden body is one that the page's script shows once it has loaded.
        if node.tag != "body"
        and ("hidden" in node.attrs or _HIDING_STYLE.search(node.attrs.sget("style")))
    ]
    for node in unseen + hidden:
        node.decompose(recursive=False)
    return body.text()


def _count_words(text: str, spaced: int) -> int:
    if text.isascii():
        return spaced
    rest, characters = _HAN_AND_KANA.subn(" ", text)
    return characters + len(_WIDE_PUNCTUATION.sub(" ", rest).split()) if characters else spaced


def _semantic_score(tags: Mapping[str, int]) -> float:
    semantic = sum(count for tag, count in tags.items() if tag in SEMANTIC)
    generic = sum(count for tag, count in tags.items() if tag in GENERIC)
    return round(semantic / (semantic + generic), 4) if semantic else 0.0
