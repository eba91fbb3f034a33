"""The source behind the routes reads ahead in the archive. These tests need no broker."""

import asyncio

import pytest
from aiohttp import web

from stream_app.settings import Settings
from stream_app.web import source
from stream_app.web.past import ArchiveReader
from stream_app.web.question import Question
from tests.history.support import archived
from tests.support.events import event, point

T = 1_700_000_000
EVENTS = [event(f"f{n:02}", T, {}, point(n)) for n in range(1, 20)] + [event("f00", T + n, {"n": n}) for n in range(20)]
QUESTIONS = {
    "as of": Question(time=str(T)),
    "OGC as of": Question(time=str(T), is_ogc=True),
    "timeline": Question("timeline", "f00"),
    "states": Question("states", "f00", is_ogc=True),
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    archived(folder := tmp_path_factory.mktemp("archive"), EVENTS)
    return Settings.load(archive_path=folder)


def pages_and_queries(settings, monkeypatch, question, limit):
    asked, ask_archive = [], source.ask_archive
    monkeypatch.setattr(source, "ask_archive", lambda *given: asked.append(given) or ask_archive(*given))

    async def read(question):
        features, pages = source.FeatureSource(None, ArchiveReader(web.Application(), settings)), []
        while question:
            page = await features.page(question, limit)
            pages.append([item.json for item in page.items])
            question = question.continued(page)
        return pages

    return asyncio.run(read(question)), len(asked)


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
@pytest.mark.parametrize(("read_ahead", "queries"), [(10_000, 2), (8, 4)])
def test_later_pages_are_full_and_come_from_few_queries(settings, monkeypatch, question, read_ahead, queries):
    (everything,), _ = pages_and_queries(settings, monkeypatch, question, 100)
    monkeypatch.setattr(source, "LIMIT_MAX", read_ahead)
    pages, asked = pages_and_queries(settings, monkeypatch, question, 3)
    assert len(everything) == 20 and pages == [everything[start : start + 3] for start in range(0, 20, 3)]
    assert asked == queries
