import errno
import resource

import pytest
import torch

from harness.recognizer.model_file import read_tensors, write_tensors


def test_tied_tensors_are_written_with_the_default_file_mode(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    tensors = {"weight": weight, "tied": weight, "transposed": weight.T, "other": torch.ones(2)}
    write_tensors(tmp_path / "model", {}, tensors)
    torch.testing.assert_close(read_tensors(tmp_path / "model")[1], tensors)
    (tmp_path / "other").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_failed_write_raises_an_os_error_and_leaves_no_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write_tensors(tmp_path / "model", {}, {"weight": torch.zeros(2**22)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())
