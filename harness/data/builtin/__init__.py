"""The built-in corpora. Each module has `open_corpus(options, download_directory)`."""

from pathlib import Path

COMMANDS_DIRECTORY = Path(__file__).parent / "commands"
