"""Randomly initialized Hugging Face models, saved as a user's would be."""

import json

import torch
import transformers

WHISPER_WINDOW_SECONDS = 2
WHISPER_SPECIAL_TOKENS = """<|endoftext|> <|startoftranscript|> <|en|> <|de|> <|translate|>
    <|transcribe|> <|startofprev|> <|notimestamps|>""".split()


def save_ctc_model(directory, model_class=transformers.Wav2Vec2ForCTC):
    """Group normalization over time, as in wav2vec 2.0 base, makes it sensitive to padding."""
    torch.manual_seed(0)
    directory.mkdir()
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *"DOREMI"]
    (directory / "vocab.json").write_text(json.dumps({s: i for i, s in enumerate(symbols)}))
    transformers.Wav2Vec2CTCTokenizer(str(directory / "vocab.json")).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    config = transformers.Wav2Vec2Config(
        vocab_size=len(symbols),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_kernel=(80, 18),
        conv_stride=(40, 16),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    model_class(config).save_pretrained(directory)
    return directory


def save_whisper_model(directory):
    torch.manual_seed(0)
    words = [f"Ġw{index}" for index in range(200)]
    timestamps = [f"<|{index / 50:.2f}|>" for index in range(50 * WHISPER_WINDOW_SECONDS + 1)]
    ids = {token: index for index, token in enumerate([*words, *WHISPER_SPECIAL_TOKENS])}
    tokenizer = transformers.WhisperTokenizer(
        vocab=ids, merges=[], extra_special_tokens=WHISPER_SPECIAL_TOKENS[1:]
    )
    tokenizer.add_tokens(timestamps)
    tokenizer.save_pretrained(directory)
    transformers.WhisperFeatureExtractor(chunk_length=WHISPER_WINDOW_SECONDS).save_pretrained(
        directory
    )
    special_ids = {
        "decoder_start_token_id": ids["<|startoftranscript|>"],
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), ids["<|endoftext|>"]),
    }
    config = transformers.WhisperConfig(
        vocab_size=len(ids) + len(timestamps),
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        max_source_positions=50 * WHISPER_WINDOW_SECONDS,
        max_target_positions=12,
        init_std=0.5,
        tie_word_embeddings=False,
        **special_ids,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.proj_out.weight.data[len(words) :] *= 0.01  # so that it writes words
    model.model.decoder.layers[0].encoder_attn.out_proj.weight.data *= 10  # and follows the audio
    model.generation_config = transformers.GenerationConfig(
        max_length=10,
        is_multilingual=True,
        lang_to_id={token: ids[token] for token in ("<|en|>", "<|de|>")},
        task_to_id={task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        suppress_tokens=[ids[token] for token in WHISPER_SPECIAL_TOKENS[1:]],
        **special_ids,
    )
    model.save_pretrained(directory)
    return directory
