"""The manual's links lead somewhere, and its tables say what the code does."""

import re

from moorage import extend
from tests.support.cluster import redis  # noqa: F401
from tests.support.programs import ROOT
from tests.support.reference_pages import pages

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
PLUGINS = (ROOT / "docs" / "plugins.md").read_text("utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken, links = [], 0
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target, links = page.parent / path if path else page, links + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links > 100
    assert broken == []


async def test_the_reference_is_generated_from_the_present_code(redis):  # noqa: F811
    for path, text in (await pages(redis)).items():
        assert path.read_text("utf-8") == text, "run `make reference`"


def test_the_source_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+\.(?:py|lua))`", prose(ROOT / "docs/architecture.md"))
    folders = ROOT, ROOT / "services/moorage"
    assert names
    assert [name for name in names if not any((each / name).exists() for each in folders)] == []


def section(heading, page):
    return page.split(f"## {heading}\n")[1].split("\n## ")[0]


def table(heading, page):
    lines = section(heading, page).splitlines()
    rows = [line.strip("|").split("|") for line in lines if line.startswith("|")]
    return {row[0].strip(" `"): [cell.strip() for cell in row[1:]] for row in rows[2:]}


def test_the_plugin_guide_lists_all_that_can_be_imported():
    public = section("What is public", PLUGINS)
    assert [name for name in extend.__all__ if f"`{name}`" not in public] == []


def test_each_attribute_that_the_plugin_guide_calls_public_exists():
    for name, row in table("What is public", PLUGINS).items():
        owner = extend.Plugin(None, None) if name == "Plugin" else getattr(extend, name)
        listed = re.findall("`(.*?)`", row[0])
        assert listed and [each for each in listed if not hasattr(owner, each)] == []
