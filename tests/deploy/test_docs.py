"""The manual is held to the tables in the source."""

import re
import subprocess

import pytest
from harness import COMMAND, ROOT

pytestmark = pytest.mark.outside


def test_the_settings_page_has_every_variable_as_the_command_describes_it():
    said = subprocess.check_output([COMMAND, "run", "--help"], text=True)
    options = re.findall(r"<VALUE>\s+(\S[^\n]*)\n\s+Sets (\w+): (.*) \[default: (\w+)\]", said)
    rows = re.findall(
        r"^\| `(SHMSPILL_\w+)` \| `?(\w+)`? \| (.*) \| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.M
    )
    assert len(rows) == 7 and rows == [(name, default, accepts, meaning) for meaning, name, accepts, default in options]


def test_the_programs_page_has_every_family():
    source = (ROOT / "src/spill/src/policy/families.rs").read_text()
    table = source.split("const FAMILIES")[1].split("\n];")[0]

    def globs(row, call):
        return [
            glob
            for listed in re.findall(rf'\b{call}: &\[(.*?"),?\s*\]', row, re.S)
            for glob in re.findall('"(.*?)"', listed)
        ]

    families = [
        (
            re.split("[:\n]", row)[0],
            globs(row, "shm_open"),
            globs(row, "open") + globs(row, "mkstemp"),
            bool(re.search("SIZED_FIRST|MAPPED_FIRST|FILLED", row)),
        )
        for row in table.split("    // ")[1:]
    ]
    page = (ROOT / "docs/programs.md").read_text().split("## Known programs")[1].split("\n## ")[0]
    can_move, cannot_move = re.findall(r"\|---\|\n((?:\|.*\n)+)", page)
    assert len(families) > 10
    assert families == [
        (program.strip(), *(re.findall("`(.*?)`", cell) for cell in names), rows is can_move)
        for rows in (can_move, cannot_move)
        for program, *names in (line.split("|")[1:4] for line in rows.splitlines())
    ]


def test_the_readme_names_every_program_that_spills_although_it_fits():
    last_table = (ROOT / "docs/programs.md").read_text().split("\n## What is tested")[0].split("|---|\n")[-1]
    section = (ROOT / "README.md").read_text().split("## What changes for a job")[1].split("\n## ")[0]
    programs = re.findall(r"^\| (\w+)", last_table, re.M)
    assert programs and [program for program in programs if program not in section] == []


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
