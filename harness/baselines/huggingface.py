"""Whisper and CTC models from Hugging Face, run unchanged through transformers."""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.baselines.options import PretrainedOptions
from harness.data.audio import SAMPLE_RATE, Samples
from harness.errors import InputError

MIN_CTC_SAMPLES = SAMPLE_RATE // 10  # a convolutional front end rejects shorter input
MAX_CTC_WINDOW_SAMPLES = 40 * SAMPLE_RATE
CTC_CONTEXT_SAMPLES = 4 * SAMPLE_RATE


def require_transformers() -> None:
    """Raise InputError, naming the extra to install, if transformers is missing."""
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            "family: pretrained needs the transformers package. Install the `pretrained` extra: "
            "pip install '.[pretrained]' in the project's directory."
        )


class OfflineModel(ABC):
    """A transformers model with its feature extractor and tokenizer."""

    def __init__(self, network: Any, extractor: Any, tokenizer: Any) -> None:
        self.network = network
        self._extractor = extractor
        self._tokenizer = tokenizer

    @abstractmethod
    def transcribe(self, waveforms: Sequence[Samples]) -> list[str]:
        """Return raw transcripts of 16 kHz audio of any length, each independent of the others."""


class WhisperModel(OfflineModel):
    """Greedy decoding. Audio longer than the model's window uses Whisper's sequential algorithm.

    Args:
        network: A `WhisperForConditionalGeneration`.
        extractor: Its feature extractor.
        tokenizer: Its tokenizer.
        language: The code of the language to force, or "" to detect it for each utterance.
        batch_size: Utterances in one call. Each is padded to the window, whatever the batch.
    """

    def __init__(
        self, network: Any, extractor: Any, tokenizer: Any, language: str, batch_size: int
    ) -> None:
        super().__init__(network, extractor, tokenizer)
        self._batch_size = batch_size
        self._generation_options: dict[str, Any] = {"num_beams": 1, "do_sample": False}
        config = network.generation_config
        is_multilingual = getattr(config, "is_multilingual", False)
        known_languages = config.lang_to_id if is_multilingual else ["<|en|>"]
        if language and f"<|{language}|>" not in known_languages:
            codes = ", ".join(sorted(token.strip("<|>") for token in known_languages))
            raise InputError(f"data.language is {language}, but pretrained.model knows {codes}.")
        if is_multilingual:
            self._generation_options |= {"task": "transcribe", "language": language or None}

    def transcribe(self, waveforms: Sequence[Samples]) -> list[str]:
        texts = {}
        short_indices = []
        for index, waveform in enumerate(waveforms):
            if len(waveform) > self._extractor.n_samples:
                texts[index] = self._generate_texts([waveform], is_long_form=True)[0]
            else:
                short_indices.append(index)
        for start in range(0, len(short_indices), self._batch_size):
            indices = short_indices[start : start + self._batch_size]
            batch = [waveforms[index] for index in indices]
            texts.update(zip(indices, self._generate_texts(batch, is_long_form=False), strict=True))
        return [texts[index] for index in range(len(waveforms))]

    @torch.inference_mode()
    def _generate_texts(self, waveforms: list[Samples], is_long_form: bool) -> list[str]:
        inputs = self._extractor(
            waveforms,
            sampling_rate=SAMPLE_RATE,
            truncation=False,
            padding="longest" if is_long_form else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(self.network.device)
        token_ids = self.network.generate(
            **inputs, return_timestamps=is_long_form, **self._generation_options
        )
        return list(self._tokenizer.batch_decode(token_ids.tolist(), skip_special_tokens=True))


class CTCModel(OfflineModel):
    """Greedy decoding, one utterance at a time.

    Padding would change the output of models such as wav2vec 2.0 base, which normalize over time
    and take no attention mask. Long audio is cut into windows that overlap by their context.
    """

    def transcribe(self, waveforms: Sequence[Samples]) -> list[str]:
        return [self._decode_symbols(self._predict_symbols(waveform)) for waveform in waveforms]

    def _predict_symbols(self, waveform: Samples) -> list[int]:
        if len(waveform) <= MAX_CTC_WINDOW_SAMPLES:
            return self._predict_window(waveform)
        step = MAX_CTC_WINDOW_SAMPLES - 2 * CTC_CONTEXT_SAMPLES
        symbols = []
        for start in range(0, len(waveform), step):
            window_start = max(start - CTC_CONTEXT_SAMPLES, 0)
            window = waveform[window_start : start + step + CTC_CONTEXT_SAMPLES]
            window_symbols = self._predict_window(window)
            # The front end loses a frame at the edge, so round the stride to whole milliseconds.
            stride = round(len(window) / len(window_symbols) * 1000 / SAMPLE_RATE)
            stride *= SAMPLE_RATE // 1000
            first_frame = (start - window_start) // stride
            symbols += window_symbols[first_frame : first_frame + step // stride]
        return symbols

    @torch.inference_mode()
    def _predict_window(self, waveform: Samples) -> list[int]:
        padded = np.pad(waveform, (0, max(MIN_CTC_SAMPLES - len(waveform), 0)))
        inputs = self._extractor(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        logits = self.network(**inputs.to(self.network.device)).logits
        return list(logits[0].argmax(-1).tolist())

    def _decode_symbols(self, symbols: list[int]) -> str:
        # skip_special_tokens would drop blanks before repeats are merged, and lose double letters.
        text = str(self._tokenizer.decode(symbols))
        for token in self._tokenizer.all_special_tokens:
            text = text.replace(token, "").replace(token.lower(), "")
        return text


def load_offline_model(
    options: PretrainedOptions, language: str, device: torch.device
) -> OfflineModel:
    """Load `options.model` in float32, from safetensors weights and without remote code.

    Args:
        options: The model's id or directory, revision and batch size.
        language: A language code for Whisper, or "".
        device: Where the model runs.
    """
    require_transformers()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source: dict[str, Any] = {
        "pretrained_model_name_or_path": options.model,
        "revision": options.revision,
        "trust_remote_code": False,
    }
    try:
        config = transformers.AutoConfig.from_pretrained(**source)
        is_whisper = config.model_type == "whisper"
        if not is_whisper and type(config) not in transformers.MODEL_FOR_CTC_MAPPING:
            raise ValueError(f"its type is {config.model_type}; expected Whisper or a CTC model")
        model_class: Any = (
            transformers.WhisperForConditionalGeneration
            if is_whisper
            else transformers.AutoModelForCTC
        )
        network, loading_info = model_class.from_pretrained(
            **source, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        # Checkpoints may omit the embedding that only SpecAugment's masks use.
        missing = sorted(k for k in loading_info["missing_keys"] if "masked_spec_embed" not in k)
        if missing:
            raise ValueError(f"it lacks {missing[0]}; expected a model trained for recognition")
        extractor = transformers.AutoFeatureExtractor.from_pretrained(**source)
        if extractor.sampling_rate != SAMPLE_RATE:
            raise ValueError(f"it takes {extractor.sampling_rate} Hz audio; expected {SAMPLE_RATE}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(**source)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load pretrained.model {options.model}: {reason}.") from error
    network = network.to(device).eval()
    if is_whisper:
        return WhisperModel(network, extractor, tokenizer, language, options.batch_size)
    return CTCModel(network, extractor, tokenizer)
