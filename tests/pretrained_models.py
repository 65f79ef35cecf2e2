"""Tiny, randomly initialized encoders in transformers' format, with two layers of width 32."""

import torch
import transformers

WAV2VEC2_VARIANTS = {
    "base": ("wav2vec2", {}),
    "large": ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
    "hubert": ("hubert", {}),
    "data2vec": ("data2vec-audio", {}),
}


def save_random_model(directory, config, seed):
    torch.manual_seed(seed)
    model = transformers.AutoModel.from_config(config)
    for name, parameter in model.named_parameters():  # biases and norms start out trivial
        if "embed_positions" not in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return directory


def save_whisper(directory, seed=0):
    config = transformers.WhisperConfig(
        d_model=32,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_layers=1,
        decoder_attention_heads=4,
        decoder_ffn_dim=8,
    )
    return save_random_model(directory, config, seed)


def save_wav2vec2(directory, variant):
    model_type, fields = WAV2VEC2_VARIANTS[variant]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        model_type, intermediate_size=48, conv_dim=[8] * 7, **sizes, **fields
    )
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return save_random_model(directory, config, 0)
