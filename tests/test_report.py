import ast
import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import memsheriff
from logs import GREEN, RED, fails, passes, pytest_log
from memsheriff.text.document import Code, Excerpt, Link, Paragraph, Table, say
from memsheriff.text.markdown import MAX_LENGTH, to_markdown

MARKDOWN = MarkdownIt("commonmark").enable("table")


def test_a_culprit_that_changes_only_tests_hurts_only_ci(story):
    story.configure(mode="bisect")
    story.commit(files={"job.py": "exec(open('tests/job.py').read())", "tests/job.py": f"print({GREEN!r})"})
    story.build()
    for source in [
        f"print({GREEN!r})",
        f"print({RED!r}); raise SystemExit(1)",
        f"print({RED!r}); raise SystemExit(2)",
    ]:
        story.build(story.github.merge("Edit the test", {"tests/job.py": source}), run=False)
    red = story.build()

    story.only(red, "--act")

    assert "**Only CI is hurt:**" in story.report(red).split("\n\n")[1]


def test_hundreds_of_failures_fit_githubs_limit_with_the_verdict_on_top(story):
    names = [f"tests/test_many.py::test_case[{'x' * 300}{index}]" for index in range(300)]
    green = pytest_log(*(passes(test=name) for name in names))
    red = pytest_log(*(fails(test=name, summary=f"ValueError: {'long ' * 200}") for name in names))
    story.ran(gpu=green)

    report = story.report(story.ran(gpu=red))

    assert len(report) <= MAX_LENGTH
    assert report.startswith("**Suspect, not proved:**")
    assert "299 more failing tests" in report


hostile = st.lists(
    st.sampled_from([*"`|\\\n *_<>[]()#@/&修", "```", "@octocat", "fixes #1", "<b>", "x"])
).map("".join)


@given(hostile)
def test_quoted_text_stays_text_in_markdown(text):
    document = (
        Paragraph(("a ", text, " ", Link(Code(text), f"https://example.org/{text}"), " z")),
        Table(("one", "two"), (((Code(text), " ", text), "end"),)),
        Excerpt((text,)),
        Paragraph("last"),
    )

    tokens = MARKDOWN.parse(markdown := to_markdown(document))

    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} <= {"text", "code_inline", "link_open", "link_close"}
    assert not any(
        re.search(r"(?<![a-z\d])(?:@\w|fixes #)", child.content) for child in inline if child.type == "text"
    )
    assert [token.content for token in tokens if token.type == "inline"][-2:] == ["end", "last"]
    assert not re.search(r"(?m)^\s*/", markdown)


def test_a_body_too_long_loses_whole_blocks_and_says_so():
    markdown = to_markdown((Paragraph("The verdict"), Excerpt(("x" * 70_000,)), Paragraph("The end")))

    assert markdown.split("\n\n")[:2] == ["The verdict", "The end"]
    assert "left out" in markdown


def test_only_a_sentences_own_words_are_read_for_marks():
    sentence = say("**Short by {}:** see `help`, and {}.", "**{}**", Code("{}"))

    assert to_markdown((sentence,)) == r"**Short by \*\*{}\*\*:** see `help`, and `{}`."


def test_every_sentence_is_written_out_with_a_place_for_each_part():
    files = (file for file in Path(memsheriff.__file__).parent.rglob("*.py") if file.name != "document.py")
    calls = [
        node
        for text in map(Path.read_text, files)
        if "text.document import" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("say", "phrase")
    ]

    assert calls
    for call in calls:
        assert ast.literal_eval(call.args[0]).count("{}") == len(call.args) - 1, ast.unparse(call)
