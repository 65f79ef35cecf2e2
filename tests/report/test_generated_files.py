from harness.report.generated_files import MANIFEST_FILE, replace_generated_files


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_obsolete_files_are_deleted_and_user_files_are_kept(tmp_path):
    replace_generated_files(tmp_path, {"old.png": b"old", "kept.png": b"1", "edited.tex": b"1"})
    (tmp_path / "mine.png").write_bytes(b"mine")
    (tmp_path / "edited.tex").write_bytes(b"edited")
    replace_generated_files(tmp_path, {"kept.png": b"2"})
    assert read_files(tmp_path) == {"kept.png": b"2", "mine.png": b"mine", "edited.tex": b"edited"}


def test_user_file_with_a_generated_name_is_renamed(tmp_path):
    (tmp_path / "table.tex").write_bytes(b"mine")
    replace_generated_files(tmp_path, {"table.tex": b"generated"})
    (tmp_path / "table.tex").write_bytes(b"edited")
    for _ in range(2):
        replace_generated_files(tmp_path, {"table.tex": b"generated"})
    assert read_files(tmp_path) == {
        "table.tex": b"generated",
        "table.saved-1.tex": b"mine",
        "table.saved-2.tex": b"edited",
    }


def test_manifest_without_hashes_is_accepted(tmp_path):
    (tmp_path / MANIFEST_FILE).write_text("old.png\nkept.png\n")
    for name in ("old.png", "kept.png", "mine.png"):
        (tmp_path / name).write_bytes(b"1")
    replace_generated_files(tmp_path, {"kept.png": b"2"})
    assert read_files(tmp_path) == {"kept.png": b"2", "mine.png": b"1"}
