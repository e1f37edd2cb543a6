from xml.etree import ElementTree

import numpy as np
import pytest

import ooc
from ooc.jobs.session import Session

MARKUP = "<img src=x onerror='a&b'>"
TAGS = {"div", "p", "strong", "table", "thead", "tbody", "tr", "th", "td", "details", "summary"}


def text_of(value):
    root = ElementTree.fromstring(value._repr_html_())
    assert {element.tag for element in root.iter()} <= TAGS
    return " ".join(root.itertext())


@pytest.fixture
def stored(tmp_path):
    return ooc.zeros((50, 2)).save(tmp_path / f"{MARKUP}.bcolz", attrs={MARKUP: [MARKUP]})


def test_paths_names_and_attributes_stay_text(stored):
    assert text_of(stored).count(MARKUP) == 3
    assert text_of(ooc.Table({MARKUP: stored}, {MARKUP: MARKUP})).count(MARKUP) == 4
    assert MARKUP in text_of(ooc.asarray(np.zeros(2, [(MARKUP, "f4")])))
    assert MARKUP in text_of(ooc.explain(stored + 1))


def test_nothing_is_evaluated(stored, monkeypatch):
    monkeypatch.delattr(Session, "run")
    assert "(50, 2) float64" in text_of(stored) and "800 B" in text_of(stored)
    assert "depends on the data" in text_of(stored[stored > 0])
    assert "unknown number of rows" in text_of(ooc.Table({"a": stored})[stored[:, 0] > 0])


def test_a_plan_shows_its_passes_and_totals(stored):
    plan = ooc.explain(stored - stored.mean(axis=0))
    text = text_of(plan)
    assert all(str(summary) in text for summary in plan.passes)
    assert str(plan).splitlines()[-1] in text


def test_a_view_stays_small():
    table = ooc.Table({f"c{n}": ooc.zeros(3) for n in range(1000)}, {"long": "x" * 10**6})
    assert "900 more" in text_of(table) and len(table._repr_html_()) < 100_000
