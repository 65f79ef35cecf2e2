"""A corpus that its authors keep in a GitHub repository."""

import hashlib
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from harness.data.builtin.download import download_file
from harness.errors import InputError
from harness.storage import compute_hash


@dataclass(frozen=True)
class GitHubArchive:
    """The files of one commit whose paths have one of `prefixes` and one of `suffixes`.

    `checksum` covers those files, because the bytes of GitHub's archives are not stable.
    """

    repository: str
    commit: str
    prefixes: tuple[str, ...]
    suffixes: tuple[str, ...]
    checksum: str

    @property
    def url(self) -> str:
        return f"https://github.com/{self.repository}/archive/{self.commit}.tar.gz"

    def read_files(self, local_copy: str | None, download_directory: Path) -> dict[str, bytes]:
        """Return the verified files by their path in the repository, without extracting them."""
        if local_copy:
            return self._read_archive(Path(local_copy))
        path = download_file(self.url, download_directory / f"{self.commit}.tar.gz")
        try:
            return self._read_archive(path)
        except InputError:
            path.unlink()  # so that the next run downloads it again
            raise

    def _read_archive(self, path: Path) -> dict[str, bytes]:
        try:
            with tarfile.open(path) as archive:
                files = {
                    name: content.read()
                    for member in archive
                    if (name := member.name.partition("/")[2]).startswith(self.prefixes)
                    and name.endswith(self.suffixes)
                    and member.isfile()
                    and (content := archive.extractfile(member))
                }
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or "it is not a complete .tar.gz archive"
            raise InputError(f"Cannot read {path}: {reason}. Get it from {self.url}") from None
        if compute_checksum(files) != self.checksum:
            raise InputError(f"{path} does not hold the expected corpus. Get it from {self.url}")
        return files


def compute_checksum(files: dict[str, bytes]) -> str:
    """Return a hash of the names and contents of `files`."""
    return compute_hash(
        {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    )
