"""The fonts of the figures."""

import os
from pathlib import Path

import matplotlib
from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib.font_manager import fontManager

BASE_FAMILY = "DejaVu Sans"
LATIN_FAMILY = "DejaVu Sans Latin"
LATIN_CODE_POINTS = [*range(0x20, 0x7F), *range(0xA0, 0x100), *map(ord, "…−")]
# Fonts for the scripts that DejaVu Sans lacks, as Linux, macOS and Windows name them.
FALLBACK_FAMILIES = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "Lohit Devanagari"),
    *(f"Noto Sans {script}" for script in ("Devanagari", "Bengali", "Tamil", "Telugu", "Thai")),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def register_font_families() -> list[str]:
    """Return the font families in order of preference, after registering the first.

    matplotlib parses a whole font for each PDF that embeds it, which for DejaVu Sans is a quarter
    of the rendering time. So the first family is its Latin subset, kept in matplotlib's cache.
    """
    path = Path(matplotlib.get_cachedir()) / f"harness-latin-{matplotlib.__version__}.ttf"
    if not path.is_file():
        _write_latin_subset(path)
    fontManager.addfont(path)
    installed_families = set(fontManager.get_font_names())
    return [LATIN_FAMILY, BASE_FAMILY, *(f for f in FALLBACK_FAMILIES if f in installed_families)]


def _write_latin_subset(path: Path) -> None:
    source = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
    font = TTFont(source, recalcTimestamp=False)
    options = subset.Options(legacy_kern=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=LATIN_CODE_POINTS)
    subsetter.subset(font)
    for record in font["name"].names:
        if record.toUnicode() in (BASE_FAMILY, BASE_FAMILY.replace(" ", "")):
            record.string = LATIN_FAMILY if " " in record.toUnicode() else "DejaVuSansLatin"
    temporary_path = path.with_suffix(f".{os.getpid()}")  # processes may start at the same time
    font.save(temporary_path)
    temporary_path.replace(path)
