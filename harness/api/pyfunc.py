"""The loader that `mlflow.pyfunc.load_model` calls for a trial's `model` artifact."""

from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.audio import AudioDecodeError, read_audio
from harness.errors import InputError
from harness.recognizer.model import Recognizer
from harness.recognizer.model_file import load_model


class PyfuncRecognizer:
    """A recognizer behind MLflow's pyfunc interface."""

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        """Transcribe each row.

        Args:
            model_input: A table whose column `audio` holds the bytes of encoded audio files.

        Returns:
            A table with the same index and the column `text`.
        """
        texts = []
        for row_index, audio in enumerate(model_input["audio"]):
            try:
                waveform = read_audio(bytes(audio))
            except AudioDecodeError as error:
                raise InputError(f"Cannot decode `audio` in row {row_index}: {error}.") from None
            texts += self.recognizer.transcribe([waveform])
        return pd.DataFrame({"text": texts}, index=model_input.index)


def _load_pyfunc(data_path: str, model_config: dict[str, Any]) -> PyfuncRecognizer:
    """MLflow's entry point. An MLflow model runs code by design, so its plugins are trusted."""
    trusted = {f"trusted_{role}": name for role, name in model_config["plugins"].items()}
    return PyfuncRecognizer(load_model(Path(data_path), **trusted))
