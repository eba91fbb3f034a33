"""Each link between the pages leads to a file and a heading that exist."""

import re

from tests.docs.examples import DOCS, ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    targets = (target.partition("#") for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_link_is_broken():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_each_page_that_the_code_names_exists():
    files = [ROOT / "Dockerfile", *(path for name in ("stream_app", "bench") for path in (ROOT / name).rglob("*.py"))]
    files += [path for path in (ROOT / "config").rglob("*") if path.is_file()]
    named = {(path.name, page) for path in files for page in re.findall(r"docs/([\w-]+\.md)", path.read_text())}
    assert {(name, page) for name, page in named if not (DOCS / page).exists()} == set()


def test_each_source_path_in_the_architecture_exists():
    named = re.findall(r"`([\w/]+(?:/|\.py))`", prose(DOCS / "architecture.md"))
    folders = [ROOT, *(path.parent for path in (ROOT / "stream_app").rglob("__init__.py"))]
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []
    packages = {f"{path.parent.name}/" for path in ROOT.glob("stream_app/*/__init__.py")}
    assert packages - set(named) == set()


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()
