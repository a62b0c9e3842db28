"""The manual's links, flags and files. test_recipes.py and test_package.py run its commands."""

import re
from dataclasses import fields

import flag_table
import pytest
from helpers import ROOT
from transformers import TrainingArguments

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OF_OTHER_PROGRAMS = {
    "help",
    "help_all",
    "multi_gpu",
    "num_processes",
    "num_machines",
    "machine_rank",
    "main_process_ip",
}
OF_OTHER_PROGRAMS |= {"mixed_precision", "no", "jobs"}


def text_of(page):
    return page.read_text(encoding="utf-8")


def test_the_table_of_flags_is_current():
    assert text_of(flag_table.PAGE) == flag_table.page(), "Run `make flags`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_and_files_that_a_page_names_exist(page):
    groups = [group for section in flag_table.SECTIONS.values() for listed in section.values() for group in listed]
    known = {flag.name for group in [*groups, TrainingArguments] for flag in fields(group)} | OF_OTHER_PROGRAMS
    text = text_of(page)
    examples = set(re.findall(r"^    (\w+): \w+ = field", "".join(map(text_of, ROOT.glob("recipes/ideas/*.py"))), re.M))
    named = re.findall(r"(?<![\w-])--([a-z]\w*[a-z0-9])(?![\w*])", text)
    assert set(named) - known - examples == set()
    files = re.findall(r"(?<!    )\b(?:run_\w+\.py|(?:recipes|utils|tests)/[\w/.]*\w)", text)
    files += [f"benchmarks/{name}.py" for name in re.findall(r"benchmarks\.(\w+)", text)]
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_code_names_only_pages_that_exist():
    for source in [
        *ROOT.glob("run_*.py"),
        *ROOT.glob("utils/**/*.py"),
        *filter(lambda path: path.is_file(), ROOT.glob("recipes/*")),
    ]:
        assert all((ROOT / page).exists() for page in re.findall(r"docs/[\w-]+\.md", text_of(source))), source
