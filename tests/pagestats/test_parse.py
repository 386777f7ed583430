import codecs
import random

import pytest

from betimes.pagestats.page import Entry, Page
from betimes.pagestats.parse import parse

CHINESE = "今天天气很好\u3002我们一起去公园散步吧"
RUSSIAN = "Сегодня хорошая погода, пойдём гулять в парк"
JAPANESE = "今日は天気がいいので公園を散歩しましょう"


def parsed(content, url=None):
    content = content.encode() if isinstance(content, str) else content
    page = parse(Page(Entry(1, 1, False, None), url=url, content=content))
    assert page.content is None
    return page


def test_a_page_is_measured():
    stats = parsed(
        "<!doctype html><title> Two\n lines </title><!-- a note --><?php echo 1 ?>"
        "<NAV><a href=/>Home</a> <a name=top>top</a> <a href>here</a></NAV>"
        "<div><h1>Fish &amp; chips</h1><p>A <my-tag>good</my-tag> meal</div>"
    ).stats
    assert stats.title == "Two lines"
    assert stats.text == "Home top here Fish & chips A good meal"
    once = ["html", "head", "title", "body", "nav", "div", "h1", "p", "my-tag"]
    assert stats.tags == dict.fromkeys(once, 1) | {"a": 3}
    assert (stats.tag_count, stats.words, stats.links, stats.semantic_score) == (12, 9, 2, 0.75)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("a<p>b</p>c<br>d<ul><li>e<li>f</ul><table><tr><td>g<td>h</table>", "a b c d e f g h"),
        ("un<b>believ</b><span>able</span>", "unbelievable"),
        ("a<script>x</script><style>x</style><template>x</template><noscript>x</noscript>b", "ab"),
        ("a <div hidden><p hidden>x<script>x</script></p>x</div> b", "a b"),
        ("<p style='color: red; DISPLAY : none'>x</p><p style>a<p style='display:block'>b", "a b"),
        ("<body style='display:none'>a", "a"),
        ("<p>a\0b&#0; c&nbsp;d", "ab\ufffd c d"),
        ("<frameset><frame src=a.html></frameset>", ""),
        ("plain text", "plain text"),
    ],
)
def test_text_is_what_a_reader_sees(html, text):
    assert parsed(html).stats.text == text


def test_a_drawings_tooltip_is_not_the_title():
    stats = parsed("<svg><g><title>icon</title></g></svg>a").stats
    assert (stats.title, stats.text) == (None, "a")


@pytest.mark.parametrize(
    ("text", "words"), [(RUSSIAN, 7), (CHINESE, 16), ("Pythonを使う 3.11", 5), ("한국어 단어", 2)]
)
def test_words_are_counted_with_or_without_spaces(text, words):
    assert parsed(text).stats.words == words


@pytest.mark.parametrize(
    ("html", "score"),
    [
        ("<main><h1>a</h1><p><img></main>", 1),
        ("<div><font>a</font></div>", 0),
        ("<div><span><em>a</em></span></div>", 0.3333),
        ("<a>a</a>", 0),
    ],
)
def test_the_semantic_score_is_the_share_of_meaningful_tags(html, score):
    assert parsed(html).stats.semantic_score == score


@pytest.mark.parametrize(
    ("start", "codec", "text", "encoding"),
    [
        (b"<meta charset=GBK>", "gbk", CHINESE, "gbk"),
        # The last character is in GBK alone, as on many pages with this label.
        (b"<meta charset=gb2312>", "gbk", CHINESE + "镕", "gbk"),
        (
            b'<meta http-equiv=Content-Type content="text/html; charset=windows-1251">',
            "cp1251",
            RUSSIAN,
            "cp1251",
        ),
        (b"<meta charset=Shift_JIS>", "cp932", JAPANESE + "①", "cp932"),
        (b"", "cp1251", RUSSIAN, "cp1251"),
        (b"", "utf-8", "naïve 🐟", "utf-8"),
        (codecs.BOM_UTF8 + b"<meta charset=windows-1251>", "utf-8", RUSSIAN, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le", JAPANESE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be", JAPANESE, "utf-16-be"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_encodings_are_read_as_a_browser_reads_them(start, codec, text, encoding):
    stats = parsed(start + f"<title>{text}</title><p>{text}".encode(codec)).stats
    assert (stats.title, stats.text, stats.encoding) == (text, text, encoding)


@pytest.mark.parametrize("url", ["", "http://[", "not a url", "http://пример.рф:x/", "//a℀b"])
def test_a_malformed_url_does_not_spoil_its_page(url):
    assert parsed(RUSSIAN.encode("cp1251"), url).stats.text == RUSSIAN


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8 + b" \r\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b"%PDF-1.7\n1 0 obj", "binary"),
        (random.Random(1).randbytes(5000), "binary"),
        (bytes(5000), "binary"),
        ("<p>no byte order mark".encode("utf-16-le"), "binary"),
        (b"<meta charset=iso-2022-kr>a", "unparsable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_page_gets_a_reason(content, kind):
    page = parsed(content)
    assert page.stats is None and page.error.startswith(f"{kind}: ")


def test_a_page_cut_off_where_the_decoder_panics_does_not_end_the_run():
    page = parsed(b"<title>a</title><meta")
    assert page.stats.title == "a" if page.stats else "the decoder failed" in page.error
