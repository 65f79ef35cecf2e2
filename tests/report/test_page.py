"""Rendered reports: their files, and their page in Chromium."""

import csv
import re
import wave

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from harness.data.corpus import AUDIO_FILE, INDEX_FILE, INFO_FILE, Corpus
from harness.report.audio import NO_AUDIO_MARKER, export_audio
from harness.report.comparison import build_comparisons
from harness.report.document import AudioReference
from harness.report.render import render_report
from harness.report.selection import describe_selection, select_system
from harness.results import ExperimentResults
from harness.storage import write_json
from tests.browser import open_page, requires_chromium
from tests.report.synthetic_results import create_trial

MARKUP = "=1+<script>x</script>|$\\input{x}_%'\""
CORPUS_DIRECTORY = "runs/data/digits"
UTTERANCE_SAMPLES = 1600


def write_corpus(directory):
    """Write 100 utterances whose samples equal their index, and return the test set's hash."""
    write_json(directory / INFO_FILE, {"split_keys": {"test": "key"}})
    indices = np.arange(100)
    index = {"split": "test", "id": [f"u{index}" for index in indices]}
    index |= {"offset": UTTERANCE_SAMPLES * indices, "samples": UTTERANCE_SAMPLES}
    pd.DataFrame(index).to_parquet(directory / INDEX_FILE)
    indices.astype(np.int16).repeat(UTTERANCE_SAMPLES).tofile(directory / AUDIO_FILE)
    return Corpus(directory).compute_split_key("test")[:16]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """A report whose names, words and levels are all markup, in a workdir that has its audio."""
    workdir = tmp_path_factory.mktemp("workdir")
    content_hash = write_corpus(workdir / CORPUS_DIRECTORY)
    options = {"corpus": MARKUP, "words": [f"{MARKUP}{index}" for index in range(10)]}
    options |= {"notes": [f"Note {MARKUP}"], "study": MARKUP, "factors": {"a.b": "@" + MARKUP}}
    trials = [
        create_trial("las", 10, delay_p50_ms=1100.0, rtf=0.01, **options),
        create_trial("rnnt", 10.5, delay_p50_ms=200.0, rtf=0.05, **options),
        create_trial("rna", 11, delay_p50_ms=150.0, **options),
        create_trial("ctc", 25, delay_p50_ms=-5.0, rtf=0.02, **options),
        create_trial("ctc", 10, **options | {"study": "../budgets"}),
    ]
    for trial in trials:
        trial.details["corpus"]["directory"] = CORPUS_DIRECTORY
        trial.details["corpus"]["test_keys"]["test"] = content_hash
    directory = workdir / "reports" / "markup"
    ExperimentResults(MARKUP, trials).save(directory)
    render_report(ExperimentResults.load(directory), directory)
    return directory


@pytest.fixture(scope="module")
def page(report_directory):
    """The report in Chromium at a phone's width. It must raise and log no error."""
    errors = []
    with open_page(width=375, height=700) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((report_directory / "index.html").as_uri())
        yield page
    assert errors == []


def test_user_text_stays_text_in_every_format(report_directory):
    html = (report_directory / "index.html").read_text()
    assert html.count("<script") == 1 and "&lt;script&gt;" in html
    lines = (report_directory / "README.md").read_text().splitlines()
    assert not any("<script>" in line for line in lines if not line.startswith("    "))
    for path in (report_directory / "tables").glob("*.tex"):
        assert "\\input" not in path.read_text()
    for path in (report_directory / "tables").glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    row = list(csv.DictReader((report_directory / "results.csv").read_text().splitlines()))[3]
    assert (row["study"], row["a.b"], row["delay_p50_ms"]) == (f"'{MARKUP}", f"'@{MARKUP}", "-5.0")
    assert ExperimentResults.load(report_directory).build_results_table().study[0] == MARKUP


def test_page_links_every_figure_and_table_file(report_directory):
    html = (report_directory / "index.html").read_text()
    links = re.findall(r'href="((?:figures|tables)/[^"]+)"', html)
    paths = [*report_directory.glob("figures/[!.]*"), *report_directory.glob("tables/[!.]*")]
    assert sorted(links) == sorted(path.relative_to(report_directory).as_posix() for path in paths)
    assert {path.suffix for path in paths} == {".png", ".pdf", ".tex", ".csv"}


def test_audio_is_exported_only_from_the_same_test_set_and_without_the_marker(tmp_path):
    reference = AudioReference("data", "test", write_corpus(tmp_path / "data"), "u7")
    with wave.open(
        str(tmp_path / export_audio([reference], tmp_path, tmp_path)[reference])
    ) as file:
        assert np.frombuffer(file.readframes(10**6), np.int16).tolist() == [7] * UTTERANCE_SAMPLES
    assert (tmp_path / "audio" / ".gitignore").read_text() == "*\n"
    other_reference = AudioReference("data", "test", "another hash", "u7")
    assert export_audio([other_reference], tmp_path, tmp_path) == {}
    assert export_audio([reference], tmp_path, tmp_path / "elsewhere") == {}
    assert export_audio([reference], tmp_path, tmp_path)
    (tmp_path / NO_AUDIO_MARKER).touch()
    assert export_audio([reference], tmp_path, tmp_path) == {}
    assert not (tmp_path / "audio").exists()


@requires_chromium
def test_page_selects_the_same_system_as_the_command(page, report_directory):
    comparison = build_comparisons(ExperimentResults.load(report_directory))[0]
    texts = set()
    for limits in [(200, None), (None, 0.02), (199, None), (199, 1), (-6, None), (None, None)]:
        for name, limit in zip(("max_delay_ms", "max_rtf"), limits, strict=True):
            page.fill(f"input[name={name}]", "" if limit is None else str(limit))
        expected = describe_selection(select_system(comparison, *limits), comparison)
        assert page.text_content("output") == expected
        texts.add(expected)
    assert len(texts) == 6


@requires_chromium
def test_page_plays_the_worst_utterances(page):
    expect(page.locator("audio").first).to_have_js_property("duration", 0.1)


@requires_chromium
def test_page_can_be_navigated_at_phone_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    table = page.locator(".scroll").first
    table.scroll_into_view_if_needed()
    assert table.evaluate("table => { table.scrollLeft = 9999; return table.scrollLeft }") > 0
    assert table.locator("td").first.bounding_box()["x"] >= 0
    page.evaluate("scrollTo(0, 99999)")
    expect(page.get_by_text("Contents")).to_be_in_viewport()
    page.get_by_text("Contents").click()
    page.locator("nav a", has_text="Study").click()
    expect(
        page.locator(".section", has_text="Study ../budgets").locator("table").first
    ).to_be_in_viewport()
