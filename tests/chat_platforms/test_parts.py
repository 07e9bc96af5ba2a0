"""Markdown in each platform's markup, and long text in parts."""

import cProfile
import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import slack, telegram
from tests.support.chat_platform import utf16
from treadle.platforms.chat.adapters.discord.markup import MARKDOWN
from treadle.platforms.chat.adapters.slack.mrkdwn import MRKDWN, as_typed
from treadle.platforms.chat.adapters.telegram.markup import HTML
from treadle.platforms.chat.parts import GAP, Dialect
from treadle.platforms.chat.spans import read

DIALECTS = {"slack": MRKDWN, "telegram": HTML, "discord": MARKDOWN}
each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

PIECES = [
    *"*_~`<>&@#|[]()\\! \n",
    *("**", "~~", "```", "\n\n", "\n```py\n", "\n```\n", "\n- ", "\n1. ", "\n> ", "\n# ", "    "),
    *("word", "longer words here ", "😀", "e\u0301", "日本語", "x" * 70, "&lt;", "&#60;!here>"),
    *("@here", "@someone", "<!channel>", "<@U1>", "[a](!here)", "[a](tg://user?id=1)"),
    *("[a **b**](https://a.example/?b&c)", "https://a.example/@bob_", "\n|a|b|\n|-|-|\n|1|2|\n"),
]
markdown = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)
limits = st.integers(60, 200)


def narrowed(dialect, limit):
    return Dialect(dialect.write, limit, dialect.size)


@pytest.mark.parametrize(
    ("text", "for_slack", "for_telegram", "for_discord"),
    [
        ("**a** *b* ~~c~~", "*a* _b_ ~c~", "<b>a</b> <i>b</i> <s>c</s>", "**a** *b* ~~c~~"),
        ("# Title\r\ntext", "*Title*\n\ntext", "<b>Title</b>\n\ntext", "**Title**\n\ntext"),
        ("un**do**", f"un{GAP}*do*", "un<b>do</b>", f"un{GAP}**do**"),
        ("List<T> & x", "List&lt;T&gt; &amp; x", "List&lt;T&gt; &amp; x", "List\\<T> & x"),
        ("__init__.py", "__init__.py", "__init__.py", "\\_\\_init\\_\\_.py"),
        ("`a<b`", "`a&lt;b`", "<code>a&lt;b</code>", "`a<b`"),
        ("a@b.example @bob", "a@b.example @bob", "a@b.example @\u2060bob", "a@b.example @bob"),
        ("[1]: note", "[1]: note", "[1]: note", "\\[1\\]: note"),
        ("[a](src/a.py)", *["a (src/a.py)"] * 3),
        ("3. a\n   - b\n4. c", *["3. a\n    • b\n4. c"] * 3),
        ("> a\n> b", "&gt; a\n&gt; b", "&gt; a\n&gt; b", "> a\n> b"),
        ("half \ud83d", *["half ?"] * 3),
        (
            "[a](https://e.example/?a&b), https://e.example/a_b.",
            "<https://e.example/?a&amp;b|a>, <https://e.example/a_b>.",
            '<a href="https://e.example/?a&amp;b">a</a>, '
            '<a href="https://e.example/a_b">https://e.example/a_b</a>.',
            "[a](<https://e.example/?a&b>), <https://e.example/a_b>.",
        ),
        (
            "https://e.example/Set_(maths) (https://e.example/)",
            "<https://e.example/Set_(maths)> (<https://e.example/>)",
            '<a href="https://e.example/Set_(maths)">https://e.example/Set_(maths)</a> '
            '(<a href="https://e.example/">https://e.example/</a>)',
            "<https://e.example/Set_(maths)> (<https://e.example/>)",
        ),
        (
            "```py\nif a < b:\n    *c\n```",
            "```\nif a &lt; b:\n    *c\n```",
            '<pre><code class="language-py">if a &lt; b:\n    *c</code></pre>',
            "```py\nif a < b:\n    *c\n```",
        ),
        (
            "| name | n |\n|-|-|\n| **a** | 10 |",
            "```\nname  n\n----  --\na     10\n```",
            "<pre>name  n\n----  --\na     10</pre>",
            "```\nname  n\n----  --\na     10\n```",
        ),
    ],
)
def test_markup(text, for_slack, for_telegram, for_discord):
    written = [dialect.parts(text) for dialect in DIALECTS.values()]
    assert written == [[for_slack], [for_telegram], [for_discord]]


@each_dialect
def test_nothing_to_say_makes_no_part(dialect):
    assert [dialect.parts(text) for text in ("", " \n\n", "```\n```", "#")] == [[]] * 4


@pytest.mark.parametrize(
    ("dialect", "character", "most"),
    [(MRKDWN, "😀", 1500), (MRKDWN, "&", 600), (HTML, "😀", 2048), (HTML, "&", 4096),
     (MARKDOWN, "😀", 2000), (MARKDOWN, "|", 1000)],
)  # fmt: skip
def test_length_is_counted_as_the_platform_counts_it(dialect, character, most):
    assert [len(dialect.parts(character * count)) for count in (most, most + 1)] == [1, 2]


def test_a_block_of_code_goes_on_in_the_next_part():
    lines = [f"    line({number})" if number % 7 else "" for number in range(1, 500)]
    parts = MARKDOWN.parts("```python\n" + "\n".join(lines) + "\n```")
    bodies = [re.fullmatch(r"```python\n(.*)\n```", part, re.DOTALL)[1] for part in parts]
    assert len(parts) > 2
    assert [*filter(None, "\n".join(bodies).split("\n"))] == [*filter(None, lines)]


def test_a_cut_falls_between_paragraphs_and_never_inside_a_character():
    first, code = "word " * 200 + "end", "```\n" + "a\n\n" * 400 + "b\n```"
    assert MARKDOWN.parts(f"{first}\n\n{code}") == [first, code]
    family = "👩\u200d👩\u200d👧"
    assert {part.replace(family, "") for part in HTML.parts(family * 1500 + family)} == {""}
    assert {part[0] for part in MARKDOWN.parts("e" + "e\u0301" * 3000)} == {"e"}


def test_telegram_is_given_no_more_entities_than_it_honours():
    for text in ("`@someone` " * 300, f"[a](https://e.example/{'x' * 900}) " * 30):
        assert {tuple(telegram.parse(part)[1]) for part in HTML.parts(text)} == {()}


@each_dialect
@pytest.mark.parametrize(
    "text",
    [
        "> " * 500 + "kept",
        "*a " * 700 + "kept" + " b*" * 700,
        "![" * 8 + "kept" + "](a)" * 8,
        f"![{'*a ' * 700}kept{' b*' * 700}](a)",
        f"[kept](https://e.example/{'&' * 1400})",
        f"**~~*[kept](https://e.example/{'a' * 1480})*~~**",
        f"```{'a' * 5000}\nkept\n```",
    ],
    ids=range(7),
)
def test_extreme_text_is_still_sent(dialect, text):
    parts = dialect.parts(text)
    assert "kept" in "".join(parts)
    assert max(map(dialect.size, parts)) <= dialect.limit


@seeded
@given(markdown, limits)
def test_telegram_parts_are_valid_whole_and_quiet(text, limit):
    parsed = [telegram.parse(part) for part in narrowed(HTML, limit).parts(text)]
    assert all(utf16(shown) <= limit and not pings for shown, pings in parsed)
    shown = "".join(shown for shown, _ in parsed).replace("\u2060", "")
    assert "".join(shown.split()) == "".join("".join(span.text for span in read(text)).split())


@seeded
@given(markdown, limits)
def test_slack_parts_fit_keep_their_fences_and_are_quiet(text, limit):
    for part in narrowed(MRKDWN, limit).parts(text):
        assert 0 < utf16(part) <= limit
        assert part.count("```") % 2 == 0
        assert not slack.pings(part)
        assert not re.search("<(?!https?://)", part)


@seeded
@given(markdown, limits)
def test_discord_parts_fit_and_keep_their_fences(text, limit):
    for part in narrowed(MARKDOWN, limit).parts(text):
        assert 0 < len(part) <= limit
        assert len(re.findall(r"(?<!\\)```", part)) % 2 == 0


@each_dialect
@seeded
@given(st.lists(st.sampled_from([*PIECES[:24], "\n\n- ", "\n> "]), max_size=40), limits)
def test_no_word_is_lost_or_moved(dialect, between, limit):
    words = [f"w{number}w" for number in range(len(between))]
    text = " ".join(f"{word} {sign}\n" for word, sign in zip(words, between, strict=True))
    written = " ".join(narrowed(dialect, limit).parts(text))
    assert re.findall(r"w\d+w", unescape(written)) == words


def test_slacks_changes_to_a_message_are_undone():
    sent = (
        "<http://a.py|a.py> <mailto:a@b.example|a@b.example> <https://e.example/?a&amp;b> "
        "<https://e.example|here> <#C1|general> <@U2> <!here> &amp;lt; &lt;b&gt;"
    )
    assert as_typed(sent) == (
        "a.py a@b.example https://e.example/?a&b [here](https://e.example) #general @U2 @here "
        "&lt; <b>"
    )


@pytest.mark.parametrize("unit", ["[", "![", "[!["])
def test_open_brackets_cost_a_bounded_number_of_steps_each(unit):
    with cProfile.Profile() as profile:
        read(unit * 300)
    assert sum(entry.callcount for entry in profile.getstats()) < 400 * len(unit) * 300


@pytest.mark.parametrize("unit", ["> ", "- "])
def test_no_depth_of_nesting_loses_the_text(unit):
    assert all("kept" in "".join(MRKDWN.parts(unit * depth + "kept")) for depth in range(40))
