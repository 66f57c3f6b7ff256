import html
import re
import textwrap
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from clozejax.errors import InputError
from clozejax.text.prose import Syntax, sentences_in
from tests import samples

MARKDOWN = """\
---
title: Cats
---
# The *cat*
It **purrs** at [night](http://a.org/b_(c) "d"), says `cat.say(x)`.
<!-- not this -->
> A dog
> barks<br/>.

- One item
  goes on
2. _Two_ is 2 * 1

```python
print("Not this.")

Nor this.
```
| An owl | A cow |
|---|:-:|

[night]: http://a.org
"""


def texts(prose, syntax=Syntax.PASTED):
    return [sentence.text for sentence in sentences_in(prose, syntax)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown_gives_its_words_alone(line_end):
    assert texts("\ufeff" + MARKDOWN.replace("\n", line_end)) == [
        "The cat",
        "It purrs at night, says cat.say(x).",
        "A dog barks.",
        "One item goes on",
        "Two is 2 * 1",
        "An owl",
        "A cow",
    ]


def test_quotes_are_made_straight_and_a_corpus_is_spaced_as_prose():
    assert texts("“I don’t,” he said. We do n't , it 's so .") == [
        '"I don\'t," he said.',
        "We don't, it's so.",
    ]


def test_code_addresses_and_cut_words_are_not_prose():
    (sentence,) = sentences_in(
        "See `the code`, www.a.org (or a_b) for ex-\nam two.", Syntax.MARKDOWN
    )
    kept = "".join(
        x if own else "~" for x, own in zip(sentence.text, sentence.is_prose, strict=True)
    )
    assert kept == "See ~~~~~~~~, ~~~~~~~~~ (or ~~~) for ~~~~~ two."


@given(st.integers(0, 50), st.integers(8, 80), st.sampled_from(["\n", "\r\n", " \n   "]))
def test_wrapping_changes_no_sentence(seed, width, line_end):
    prose = samples.prose(3, seed)
    wrapped = "\n\n".join(textwrap.fill(part, width) for part in prose.split("\n\n"))
    for syntax in Syntax:
        assert texts(wrapped.replace("\n", line_end), syntax) == texts(prose)


def words(prose, syntax):
    """Those that could be reported, as they are written."""
    return [
        prose[own.starts[word.start()] : own.ends[word.end() - 1]]
        for own in sentences_in(prose, syntax)
        for word in re.finditer(r"[^\W\d_]+", own.text)
        if own.is_prose[word.start() : word.end()].all()
    ]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("1. ~~~py\n   hid\n   ~~~", ""),
        ("> `````\n> ```\n> ~~~ hid\n> `````", ""),
        ("Say ``<!--`` so", "Say so"),
        ("if i<j then\n\nor j>i", "if then or"),
        ("\thid den", ""),
        ("<PRE>\nhid\n\nden\n</PRE>\n\n<script>hid()</script>", ""),
        ("A <kbd>hid</kbd> key, and the <pre> tag", "A key and the tag"),
        ("<details><summary>Shown &amp; read</summary><!-- hid -->", "Shown read"),
        ("+++\nhid = 1\n+++", ""),
        ('---\n# hid\n"og:hid": den\n...', ""),
        ("---\n\nNote: read\n\n---", "Note read"),
        ("[a](<b c> 'b') b ![c [d](e)](d) d", "a b c d d"),
        ("- [x] Done[^1] caf&eacute;", "Done caf&eacute;"),
    ],
)
def test_markup_hides_what_it_holds_and_no_more(markdown, expected):
    assert words(f"{markdown}\n\nThe end", Syntax.MARKDOWN) == [*expected.split(), "The", "end"]


def test_an_indented_block_is_code_only_in_a_markdown_file():
    prose = "\n    One line\n    and more.\n\n    ```\n    hid\n    ```\n"
    assert texts(prose, Syntax.MARKDOWN) == []
    assert texts(prose, Syntax.PASTED) == ["One line and more."]


def test_in_plain_text_no_mark_hides_a_word():
    prose = (
        "---\na: b\n---\n```\nc\n```\n\n    d\n<!--e--> <pre>f ``g'' `h` [i](j) \\x{k}\n\n[l]: m"
    )
    assert words(prose, Syntax.PLAIN) == [*"abcde", "pre", *"fghijklm"]


@pytest.mark.parametrize("syntax", Syntax)
def test_accents_are_composed_and_ligatures_spelt_out(syntax):
    written = [*unicodedata.normalize("NFD", "Zoë née fiancé 한글").split(), "ﬂuﬀ"]
    assert texts(" ".join(written), syntax) == ["Zoë née fiancé 한글 fluff"]
    assert words(" ".join(written), syntax) == written


def test_what_is_nested_too_deeply_for_the_parser_is_refused():
    assert texts("- " * 30 + "Deep\n\nEnd") == ["Deep", "End"]
    with pytest.raises(InputError, match="nested too deeply"):
        texts("- " * 60 + "Deep\n\nEnd")


MARKS = ["\n", "\n", "\n\n", "\r\n", " ", " ", "  ", "    ", "\t", "> ", "- ", "1. ", "# ", " #"]
MARKS += ["*", "**", "_", "~~", "~~~", "`", "``", "```", "\\", "\\|", "|", "\n-|-\n", "\n===\n"]
MARKS += ["[", "![", "]", "](", ")", "](W)", '](W "W")', "][r]", "\n\n[r]: W\n", "<", ">", "&amp;"]
MARKS += [" <b>", " <!-- W --> ", " <http://W>", "&#42;", "\xa0", "\0", "\x0c", ". "]
PARTS = st.lists(st.one_of(st.just("W"), st.sampled_from(MARKS)), min_size=8, max_size=60)


def found_by_the_parser(tokens, kinds):
    for token in tokens:
        if token.type in kinds:
            yield from re.findall(r"w\d+w", token.content)
        yield from found_by_the_parser(token.children or [], kinds)


@settings(max_examples=500)
@given(PARTS, st.sampled_from([Syntax.MARKDOWN, Syntax.PASTED]))
def test_random_markdown_gives_the_words_that_the_parser_finds_at_their_offsets(parts, syntax):
    numbers = iter(range(1000))
    # Each word is there once, so its offset is known.
    markdown = re.sub("W", lambda _: f"w{next(numbers)}w", "".join(parts))
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    tokens = parser.disable([] if syntax is Syntax.MARKDOWN else ["code"]).parse(markdown)
    expected = list(found_by_the_parser(tokens, ["text", "code_inline"]))
    code, in_html = (set(found_by_the_parser(tokens, [x])) for x in ("code_inline", "html_block"))
    read = []
    for sentence in sentences_in(markdown, syntax):
        for word in re.finditer(r"w\d+w", sentence.text):
            start, end = sentence.starts[word.start()], sentence.ends[word.end() - 1]
            assert (start, end) == re.search(word[0], markdown).span()
            assert not (word[0] in code and sentence.is_prose[word.start()])
            read.append(word[0])
    # The parser does not look into a block of HTML.
    assert [word for word in read if word not in in_html] == expected


@settings(max_examples=300)
@given(
    st.text("ab.A 1\n\r\t#*_`[]()<>|-~'\\!\ufeff\u0301猫。", max_size=60)
    | PARTS.map("".join).filter(lambda text: "\0" not in text),
    st.sampled_from(Syntax),
)
def test_every_character_is_the_one_at_its_place_and_places_rise(prose, syntax):
    last = 0
    for sentence in sentences_in(prose, syntax):
        assert sentence.text == sentence.text.strip() != ""
        for character, start, end in zip(*sentence[:3], strict=True):
            written = unicodedata.normalize("NFC", html.unescape(prose[start:end]))
            assert character in written or character == " "
            assert start >= last
            last = start


def test_prose_between_two_rules_is_no_front_matter():
    text = "---\nNote: it is here.\n\nMore prose follows.\n\n---\n\nThe last part."
    assert len(list(sentences_in(text, Syntax.MARKDOWN))) == 3
