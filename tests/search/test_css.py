"""The words of small pages against those that Chromium draws, and what scripts may show."""

import pytest

from utils import DocumentIndex
from utils.documents.document_files import document_of, read_document

SHEETS = {"a.css": "@import 'sub/b.css' screen; .a{display:none}", "sub/b.css": ".b{visibility:hidden}"}
# A page's head, and its body.
PAGES = [
    (".x{backface-visibility:hidden;--icon-display:none}", "<p class=x>one"),
    (".x{/* display:none */color:red}", "<p class=x>one<p style='/*display:none;*/top:0'>two"),
    (".x{display:block!important} #y{display:none}", "<p class=x id=y>one<p class=x style=display:none>two"),
    (".x{display:none!important}", "<p class=x style=display:block>one<p class=x style='display:block!important'>two"),
    (".x{visibility:hidden} b{visibility:visible}", "<p class=x>one <i>two <b>three</b></i> four<p>five"),
    ("div.n{display:block} .n{display:none}", "<div class=n>one</div><p class=n>two"),
    ("main > p + p{display:none} main ~ p b{display:none}", "<main><p>one<p>two<div><p>three</div></main><p>four <b>five</b>"),
    ("li:last-child,li:nth-child(2){display:none}", "<ul><li>one<li>two<li>three<li>four</ul>"),
    ("table > tbody > tr:first-child{display:none} table > tr{display:none}", "<table><tr><td>one<tr><td>two</table>"),
    ("body > :first-child{display:none} html p.x{display:none}", "<p>one<p>two<p class=x>three"),
    ("[data-state=old],a[href$='.bak']{display:none}", "<p data-state=old>one<p data-state=new>two <a href=a.bak>three</a>"),
    ("p:not(.on){display:none} div:has(> i){display:none}", "<p>one<p class=on>two</p><div><i>three</i></div><div>four</div>"),
    ("@media print{.a{display:none}} @media screen{.b{display:none}}", "<p class=a>one<p class=b>two"),
    ("@media (max-width:600px){.a{display:none}} @media (min-width:48em){.b{display:none}}", "<p class=a>one<p class=b>two"),
    ("@media not print{.a{display:none}} @media only screen and (900px<=width<1400px),tv{.b{display:none}}", "<p class=a>one<p class=b>two<p>three"),
    ("@media (prefers-color-scheme:dark){.a{display:none}} @media (orientation:landscape){.b{display:none}}", "<p class=a>one<p class=b>two"),
    ("@supports (display:grid){.a{display:none}} @supports not (display:grid){.b{display:none}}", "<p class=a>one<p class=b>two"),
    ("@layer low,high; @layer high{p{display:block}} @layer low{#a{display:none}} @layer high{#b{display:block}} .b{display:none}", "<p id=a>one<p id=b class=b>two"),
    (".a{& b{display:none} @media screen{.c{display:none}}}", "<p class=a>one <b>two</b> <i class=c>three</i><p><b>four</b>"),
    (":root{--d:none} .on{--d:block} p{display:var(--d)} i{display:var(--e,none)}", "<p>one</p><div class=on><p>two <i>three</i></div>"),
    (".x{display:block}", "<p hidden>one<p hidden class=x>two"),
    (".old{text-decoration:line-through} .old b{text-decoration:none} del.new{text-decoration:underline}", "<p><i class=old>one <b>two</b></i> <del>three</del> <del class=new>four</del>"),
    (".a{text-decoration-line:underline line-through} .b{text-decoration:none}", "<p class=a>one<p class='a b'>two"),
    (".a{opacity:0} .b{opacity:0.5} .c{font-size:0} .c b{font-size:14px} .c i{font-size:2em}", "<p class=a>one<p class=b>two<p class=c>three <b>four</b> <i>five</i>"),
    ("span{display:block} .row{display:flex} div.in{display:inline}", "<span>1</span><span>2</span><p class=row><b>3</b><b>4</b></p>5<div class=in>6</div>"),
    (".a:hover{display:none} .b{display:none} .a:hover + .b{display:block} :checked + .c{display:none}", "<p class=a>one<p class=b>two<p><input type=hidden checked><i class=c>three</i>"),
    ("p::-moz-selection{display:none} .a::before{display:none} .A{display:none} DIV{DISPLAY:NONE}", "<p class=a>one</p><div>two</div>"),
    ("</style><!-- <style>.a{display:none}</style> --><noscript><style>.b{display:none}</style></noscript><template><style>.c{display:none}</style></template><style>", "<p class=a>one<p class=b>two<p class=c>three"),
    ("</style><link rel=stylesheet href=a.css?v=2><style>", "<p class=a>one<p class=b>two<p>three"),
    ("</style><link rel=stylesheet href=a.css media=print><link rel='alternate stylesheet' title=x href=a.css><style media='(max-width:9px)'>p{display:none}", "<p class=a>one"),
    ('.md\\:gone{display:none} a[title="a&b{"]{display:none} .x{display:none', "<p class=md:gone>one <p><a title='a&amp;b{'>two</a> three<p class=x>four"),
    ("@keyframes in{to{opacity:1}} .a{opacity:0;animation:in 1ms forwards} .b{content-visibility:hidden}", "<p class=a>one<p class=b>two"),
]  # fmt: skip
# innerText has all that takes room. So what is struck out, clear or of no size is first taken off the page.
DRAWN_WORDS = """async () => {
    await Promise.all(document.getAnimations().map(each => each.finished));
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), unseen = [];
    while (texts.nextNode()) {
        const styles = [];
        for (let at = texts.currentNode.parentElement; at; at = at.parentElement) styles.push(getComputedStyle(at));
        const isGone = styles.some(each => each.opacity == 0 || each.textDecorationLine.includes("line-through"));
        if (isGone || styles[0].fontSize == "0px") unseen.push(texts.currentNode);
    }
    unseen.forEach(text => text.remove());
    return document.body.innerText;
}"""


def test_the_words_are_those_that_chromium_draws(browser, tmp_path):
    (tmp_path / "sub").mkdir()
    for name, sheet in SHEETS.items():
        (tmp_path / name).write_text(sheet)
    page, differences = browser.new_page(viewport={"width": 1280, "height": 800}), []
    for number, (head, body) in enumerate(PAGES):
        (file := tmp_path / f"{number}.html").write_text(f"<!doctype html><title>T</title><style>{head}</style>{body}")
        page.goto(file.as_uri())
        if (ours := read_document(file).text.split()) != (drawn := page.evaluate(DRAWN_WORDS).split()):
            differences.append((head, ours, drawn))
    assert differences == [] and len(PAGES) >= 30


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("<style>i::before{content:'−£'} i::after{content:'\\f101'}</style>Due: <i>20</i>", "Due: −£20"),
        ("<style>.s{vertical-align:super}</style>10<span class=s>6</span> or 101<sub>2</sub>", "10^6 or 101_2"),
        ("<p>5 <span style='font-family:Symbol'>m</span>g, <font face=Wingdings>J</font>", "5 µg, ☺"),
        (
            "<math><mn>2</mn><mfrac><mrow><mi>a</mi><mo>+</mo><mn>3</mn></mrow><msqrt><mn>4</mn></msqrt></mfrac>",
            "2 (a+3)/√(4)",
        ),
        ("<script src=app.js></script><p hidden>a<p style=opacity:0>b <s>c</s>", "a\nb"),
        ("<script>counter.add(1)</script><script type=application/ld+json>{'show':1}</script><p hidden>a<p>b", "b"),
        ("<!-- <script src=app.js></script> --><p hidden>a<p>b", "b"),
    ],
)
def test_what_css_adds_and_what_a_script_may_show(source, text):
    assert document_of("a", source, is_markup=True).text.strip() == text


def test_an_edit_to_a_linked_sheet_is_followed(tmp_path):
    (tmp_path / "a.html").write_text("<link rel=stylesheet href=s.css><i>20</i> <b>25</b>")
    (tmp_path / "s.css").write_text("i{display:none}")
    index = DocumentIndex(tmp_path)
    (tmp_path / "s.css").write_text("b{display:none}")
    assert index.best("20", 1)[0].text == DocumentIndex(tmp_path).best("20", 1)[0].text == "20"
