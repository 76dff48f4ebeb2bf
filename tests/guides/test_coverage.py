"""No command in the manual escapes `make guides`, which fails when a page is wrong."""

import re

import pytest
import typer

from moorage.cli.main import app
from tests.guides.commands import CANNOT_RUN, GUIDES, RUNNABLE, blocks, commands
from tests.guides.terminals import Terminals
from tests.support.programs import ROOT
from tests.support.reference_pages import all_commands

TEXTS = {page.name: page.read_text("utf-8") for page in GUIDES}
PROSE = {name: re.sub(r"^```.*?^```", "", text, flags=re.S | re.M) for name, text in TEXTS.items()}
NOT_COMMANDS = {"yaml", "toml", "text", "promql", "mermaid"}
LIKE_A_COMMAND = r"^\s*(\$ |(moorage|kubectl|make|python|pip|docker|grpcurl) )"


def test_commands_stand_only_in_blocks_that_are_run():
    for name, text in TEXTS.items():
        assert not re.findall(r"^(?: {4}| *```).*", PROSE[name], re.M), f"{name}: fence this"
        for language, block in blocks(text):
            assert language in RUNNABLE | NOT_COMMANDS, name
            assert language in RUNNABLE or not re.search(LIKE_A_COMMAND, block, re.M), name


def test_each_excuse_is_still_needed():
    everything = "".join(block for text in TEXTS.values() for _, block in blocks(text))
    assert [each for each in CANNOT_RUN if not re.search(f"^{each}", everything, re.M)] == []


def test_the_commands_and_flags_that_sentences_name_exist():
    flags = {
        path: {"--help", *(flag for each in command.params for flag in each.opts)}
        for path, command in all_commands("moorage", typer.main.get_command(app))
    }
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
    for name, prose in PROSE.items():
        for span in re.findall(r"`([^`]+)`", prose):
            if span.startswith("make "):
                assert span.split()[-1] in targets, f"{name}: {span}"
            elif span.startswith(("moorage ", "--")) and "_" not in span:
                words = span if span.startswith("moorage ") else "moorage"
                meant = [c for c in flags if f"{words} ".startswith(f"{c} ") or c.startswith(words)]
                used = set(re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", span))
                assert any(used <= flags[each] for each in meant), f"{name}: {span}"


def play(folder, language, block):
    with Terminals(folder) as terminals:
        for command in commands(f"```{language}\n{block}\n```"):
            terminals.type(command)


def test_a_shell_keeps_its_variables_and_its_folder(tmp_path):
    setup = "$ mkdir a && cd a\n$ x=1\n$ for n in 2 \\\n 3; do\n echo $x $n ${PWD##*/}\ndone\n"
    play(tmp_path, "console", setup + "1  ... a\n...\n$ false  # exit status 1")


@pytest.mark.parametrize(
    ("language", "block"),
    [
        ("sh", "true\nfalse | true"),
        ("sh", "true  # exit status 3"),
        ("console", "$ echo yes\nno"),
        ("console", "$ seq 3\n1...3"),
        ("python", "print(1)  # prints: 2"),
    ],
)
def test_a_page_that_is_wrong_fails(tmp_path, language, block):
    with pytest.raises(AssertionError, match="The page has status"):
        play(tmp_path, language, block)
