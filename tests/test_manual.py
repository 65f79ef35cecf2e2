"""The manual's examples, links and generated page."""

import re
import shlex
import shutil

import pytest

from harness.experiment.config.loader import load_experiment
from harness.experiment.config.sweep import expand_sweep
from harness.experiment.config.validation import BUILT_IN_SECTIONS
from tests.support import ROOT
from tools.write_fields import build_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for path in PAGES for block in pattern.findall(path.read_text())]


def find_commands():
    """Return the arguments of each `harness` command in the manual's `sh` blocks."""
    pattern = r"^(?:\S+=\S+ )?harness +([a-z].*?)(?: +#.*)?$"
    return sorted(set(re.findall(pattern, "".join(find_code_blocks("sh")), re.MULTILINE)))


def find_anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_page_of_fields_is_current_and_complete():
    page = build_page()
    assert all(f"\n## {section}\n" in page for section in BUILT_IN_SECTIONS)
    assert (ROOT / "docs/fields.md").read_text() == page + "\n"


@pytest.mark.parametrize("example", find_code_blocks("yaml"), ids=lambda text: text[:20])
def test_every_experiment_in_the_manual_is_valid(example, tmp_path):
    (tmp_path / "example.yaml").write_text(example)
    assert expand_sweep(load_experiment(str(tmp_path / "example.yaml")))


@pytest.mark.parametrize("command", find_commands())
def test_every_command_in_the_manual_runs(command, tone_corpus, tmp_path, monkeypatch, invoke_cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tone_corpus, tmp_path / re.search(r"data.source=(\S+)", command)[1])
    arguments = shlex.split(command)
    if arguments[0] == "run":
        arguments += ["--jobs=1", "family=ctc", "budget.steps=2"]
    assert invoke_cli(*arguments).out


def test_the_python_example_runs(experiment, tone_corpus, tmp_path, monkeypatch, capsys):
    (example,) = [block for block in find_code_blocks("python") if "harness.run(" in block]
    monkeypatch.chdir(tmp_path)
    shutil.copy(tone_corpus / "test000.wav", "clip.wav")
    path = experiment(budget={"parameters": 60_000})
    exec(example.replace("reports/quickstart", "reports/tiny").replace("quickstart", str(path)))
    offline_text, streamed_text = capsys.readouterr().out.splitlines()
    assert offline_text == streamed_text


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_relative_link_has_a_target(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / (name or path.name)
        assert target.exists(), name
        assert not anchor or anchor in find_anchors(target)


def test_the_architecture_page_lists_every_package():
    page = (ROOT / "docs/architecture.md").read_text()
    packages = {path.parent.name for path in (ROOT / "harness").glob("*/__init__.py")}
    assert set(re.findall(r"^  (\w+)/", page, re.MULTILINE)) == packages
