import io
import logging

from rich.console import Console

from harness.cli import display, progress
from harness.experiment.progress import JobProgress, RunProgress
from harness.logs import log_to_stderr
from harness.report.document import Table


def test_a_table_at_80_columns_breaks_no_word_or_number(monkeypatch):
    monkeypatch.setattr(display, "STDOUT_CONSOLE", console := Console(width=80, record=True))
    row = {"Rank": "1", "Family": "Hybrid CTC/attention", "WER %": "6.7"}
    row |= {"95% interval": "14.8 to 20.2", "Dev WER %": "8.8", "Streams": "no"}
    row |= {"Delay ms": "1,093", "Delay p90 ms": "2,000", "Flag": "did not converge"}
    display.show_table(Table("", "", [row], ("Family", "Flag")))
    text = console.export_text()
    assert "14.8 to 20.2" in text and {"CTC/attention", "converge", "Streams"} <= set(text.split())


def test_a_log_line_is_printed_above_the_progress_bars(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=(terminal := io.StringIO()), force_terminal=True, width=100)
    monkeypatch.setattr(progress, "STDERR_CONSOLE", console)
    job = JobProgress("ctc, seed 0", 0.5, "loss 1.25")
    with log_to_stderr(), progress.TerminalProgressReporter() as reporter:
        reporter.report_progress(RunProgress(0, 2, 0.25, 30, [job]))
        logging.getLogger("harness.test").info("[red] a message")
        before, _, after = terminal.getvalue().partition("[red] a message\n")
    erase_line = "\x1b[2K"
    assert before.endswith(erase_line) and "ctc, seed 0: loss 1.25" in after
