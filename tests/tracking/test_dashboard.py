"""Real training runs in MLflow's real server, on loopback, viewed in Chromium."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect

import harness
from harness.errors import InputError
from harness.report.comparison import build_comparisons
from harness.results import ExperimentResults
from harness.tracking.dashboard import is_port_open, open_dashboard
from harness.tracking.report_import import prepare_dashboard
from harness.tracking.store import Store
from tests.browser import open_page, requires_chromium
from tests.support import ROOT, build_command, find_free_port
from tests.tracking.support import find_runs, get_names, list_artifacts, run_mlflow_server


def test_each_trial_has_a_run_with_its_results_curves_and_artifacts(finished):
    store = Store(finished[0])
    client = MlflowClient(store.uri)
    results = ExperimentResults.load(finished[0] / "reports/tiny")
    trials = {(trial.study, trial.trial): trial for trial in results.entries}
    runs = find_runs(store, "trial")
    assert len(runs) == len(set(get_names(runs))) == len(trials)
    for run in runs:
        trial = trials[run.data.tags["study"], run.data.tags["trial"]]
        row = trial.results[0]
        assert run.data.metrics["wer"] == row["wer"]
        assert run.data.params["family"] == row["family"]
        assert (run.info.status == "FINISHED") == (row["status"] == "ok")
        assert run.inputs.dataset_inputs[0].dataset.name == "tones"
        history = client.get_metric_history(run.info.run_id, "curve/dev_wer")
        assert [(metric.step, metric.value, metric.timestamp) for metric in history] == [
            (point["steps"], point["dev_wer"], int(1000 * point["time"])) for point in trial.curve
        ]
        assert run.info.start_time <= history[0].timestamp <= run.info.end_time
        expected = {"experiment.yaml", "model", "transcripts.json", "utterances.parquet"}
        assert list_artifacts(store, run) == expected
    assert "MLflow" not in finished[1].stderr and "Warning" not in finished[1].stderr


def test_the_report_and_the_family_means_come_first(finished):
    store = Store(finished[0])
    report, *runs = find_runs(store)
    assert list_artifacts(store, report) == {"index.html", "results.csv", "figures", "tables"}
    systems = build_comparisons(ExperimentResults.load(finished[0] / "reports/tiny"))[0].contenders
    table = harness.load_results(finished[0] / "reports/tiny").results
    assert len(find_runs(store, "summary")) == len(systems) == 2
    for run, system in zip(runs[:2], systems, strict=True):
        rows = table[(table.study == "families") & (table.family == system.family)]
        rows = rows[rows.status == "ok"]
        metrics = run.data.metrics
        assert f"{metrics['wer']:.1f}% WER: {system.name} (families mean" in run.info.run_name
        assert metrics["wer"] == pytest.approx(rows.wer.mean())
        assert metrics["delay_p50_ms"] == pytest.approx(rows.delay_p50_ms.mean())
        assert (metrics["wer_low"], metrics["wer_high"]) == system.interval


@contextmanager
def run_dashboard(workdir):
    """Yield the URL that `harness dashboard` prints, and check that SIGTERM stops its server."""
    port = find_free_port()
    command = build_command("dashboard", "--port", port, "--workdir", workdir)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
            with pytest.raises(InputError, match="--port"), open_dashboard(workdir, port):
                pass
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and not is_port_open(port)


def expect_results_table(page, family="CTC"):
    name = re.compile(rf"^[\d.]+% WER: {family} \(families mean, [\d.]+–[\d.]+, .+ ms\)$")
    expect(page.get_by_role("link", name=name)).to_be_in_viewport()
    for metric in ("wer", "wer_low", "wer_high", "delay_p50_ms"):
        cell = page.locator(f'[row-index="1"] [col-id="metrics.`{metric}`"]')
        expect(cell).to_have_text(re.compile(r"\d"))
        expect(cell).to_be_in_viewport()


def follow_link(page, name):
    """Follow a description's link in this tab. A click would start the whole UI in a new one."""
    link = page.get_by_role("link", name=name, exact=True).first
    expect(link).to_be_in_viewport()
    link.evaluate("link => link.removeAttribute('target')")
    link.click()


def expect_report_figures_and_transcripts(page, workdir):
    follow_link(page, "Report")
    report = page.frame_locator("iframe.mlflow-html-iframe")
    expect(report.locator("p.lead").first).to_contain_text("CTC")
    page.go_back()
    follow_link(page, "Figures")
    expect(page.locator(".mlflow-artifact-view img, img[alt$='.png']").first).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="WER: CTC (families mean").click()
    page.get_by_role("link", name="transcripts", exact=True).first.scroll_into_view_if_needed()
    follow_link(page, "transcripts")
    expect(page.get_by_role("columnheader", name="hypothesis")).to_be_visible()
    references = set(harness.load_results(workdir / "reports/tiny").utterances["reference"])
    assert page.get_by_role("cell").first.inner_text() in references


def expect_report_page(page):
    """Check the page at phone width, its links and its selection form."""
    page.set_viewport_size({"width": 390, "height": 844})
    expect(page.locator("p.lead").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for suffix in ("pdf", "tex", "csv"):
        url = page.locator(f"a[href$='.{suffix}']").first.evaluate("link => link.href")
        assert page.request.get(url).ok
    page.locator("input[name=max_delay_ms]").first.fill("-100000")
    no_candidate_text = page.locator("form.selector").first.get_attribute("data-no-candidate")
    expect(page.locator("output").first).to_contain_text(no_candidate_text)
    page.close()


@requires_chromium
def test_the_local_dashboard_opens_on_the_results_from_everywhere(finished, tmp_path):
    workdir = shutil.copytree(finished[0], tmp_path / "moved")
    shutil.copytree(ROOT / "tests/stored/v1/reports/tiny", workdir / "reports/older")
    with run_dashboard(workdir) as url, open_page() as page:
        page.goto(url)
        expect_results_table(page, "LAS")
        expect(page.get_by_role("link", name="[not converged] starved: CTC")).to_be_visible()
        page.reload()
        expect_results_table(page)
        expect_report_figures_and_transcripts(page, workdir)
        page.go_back()
        page.go_back()
        expect_results_table(page)
        with page.context.expect_page() as new_tab:
            page.get_by_role("link", name="Full page").click()
        expect_report_page(new_tab.value)
        page.goto(url.partition("#")[0] + "#/")
        page.get_by_role("link", name="older", exact=True).click()
        expect_results_table(page)


@requires_chromium
def test_a_script_logs_to_the_server_in_mlflow_tracking_uri(
    experiment, empty_database, tmp_path, monkeypatch
):
    server_directory = tmp_path / "server"
    server_directory.mkdir()
    shutil.copy(empty_database, server_directory)
    # It has no `__main__` guard, like most scripts.
    script = tmp_path / "script.py"
    call = f"harness.run({str(experiment())!r}, {{'seeds': [3]}})"
    script.write_text(f"import harness\nprint({call}.results.seed[0])")
    arguments = ["server", "--backend-store-uri", "sqlite:///mlflow.db"]
    with run_mlflow_server(*arguments, directory=server_directory) as server_url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url)
        process = subprocess.run(
            [sys.executable, script], cwd=tmp_path, capture_output=True, text=True
        )
        assert process.stdout == "3\n", process.stderr
        assert not (tmp_path / "runs/mlflow.db").exists()
        store = Store(tmp_path)
        (run,) = find_runs(store, "trial")
        assert run.info.status == "FINISHED" and "model" in list_artifacts(store, run)
        with open_page(width=1920) as page:
            page.goto("/".join(prepare_dashboard(tmp_path)))
            expect_results_table(page)
            page.reload()
            expect_report_figures_and_transcripts(page, tmp_path)
