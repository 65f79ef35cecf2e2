import itertools
import warnings

import matplotlib
import pytest
from matplotlib.text import Text

from harness.family_catalog import FAMILIES
from harness.report.document import FigureBlock
from harness.report.figures.delay import draw_error_against_delay
from harness.report.figures.style import THEME
from harness.report.outline import build_outline
from harness.report.render import draw_figure
from tests.report.synthetic_results import (
    build_headline,
    create_baseline,
    create_results,
    create_trial,
)

RECOGNIZER_FAMILIES = [family for family in FAMILIES if family != "trigger"]
CORPUS_NOTE = "The training set is our own choice of splits."


def create_small_study():
    options = {
        "corpus": "a corpus with quite a long name",
        "notes": [CORPUS_NOTE],
        "conditions": {"reverb+noise_10db": 40, "telephone": 20},
    }
    encoder = {"pretrained_parameters": 10**7, "settings": {"encoder.pretrained": "whisper-base"}}
    trials = [
        create_trial(family, 5 + index, **options, **encoder)
        for index, family in enumerate(["ctc", "rna", "las"])
    ]
    trials.append(create_baseline("pretrained", "a/wav2vec2-base", 3, study="families", **options))
    for trial in trials:
        trial.utterances["group.accent"] = "the accent of " + trial.utterances["speaker"]
    return trials


def create_large_study():
    grid = itertools.product(enumerate(RECOGNIZER_FAMILIES), (2, 4, 8), range(0, 520, 40))
    return [
        create_trial(
            family,
            4 + index + downsampling,
            delay_p50_ms=look_ahead_ms + 99,
            factors={"encoder.downsampling": downsampling, "encoder.look_ahead_ms": look_ahead_ms},
        )
        for (index, family), downsampling, look_ahead_ms in grid
    ]


def measure_labels(figure):
    """Return the text and bounding box of each label that is drawn and not slanted."""
    boxes = {}
    draw_text = Text.draw

    def record_box(text, renderer):
        draw_text(text, renderer)
        if text.get_visible() and text.get_text() and text.get_rotation() % 90 == 0:
            boxes[text] = text.get_window_extent(renderer).padded(-1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_box)
        figure.canvas.draw()
    return [(text.get_text(), box) for text, box in boxes.items()]


@pytest.mark.parametrize("create_trials", [create_small_study, create_large_study])
def test_labels_do_not_overlap_or_leave_the_figure(create_trials):
    for section in build_outline(create_results(*create_trials())):
        for block in (block for block in section.blocks if isinstance(block, FigureBlock)):
            with matplotlib.rc_context(THEME), warnings.catch_warnings(action="ignore"):
                figure = draw_figure(block, section.note)
                labels = measure_labels(figure)
            pairs = itertools.combinations(labels, 2)
            overlaps = [(a, b) for (a, a_box), (b, b_box) in pairs if a_box.overlaps(b_box)]
            outside = [
                text for text, box in labels if figure.bbox.count_contains(box.corners()) < 4
            ]
            assert len(labels) > 5
            assert (overlaps, outside) == ([], []), block.name
            if create_trials is create_small_study:
                text = " ".join(" ".join(text for text, _ in labels).split())
                assert CORPUS_NOTE in text and "has heard far more speech" in text


def test_streaming_families_fill_most_of_the_delay_figure():
    delays = {"ctc": 140, "rna": 150, "rnnt": 170, "mocha": 210, "two_pass": 2500, "las": 3000}
    comparison = build_headline(*(create_trial(f, 10, delay_p50_ms=d) for f, d in delays.items()))
    figure = draw_error_against_delay(comparison)
    main_panel, slow_panel = figure.axes
    left, right = main_panel.transData.transform([(140, 0), (210, 0)])[:, 0]
    assert right - left > figure.bbox.width / 3
    assert slow_panel.get_xlim()[0] < 2500 < 3000 < slow_panel.get_xlim()[1]
