"""Well-known models, as their libraries define them, with random weights: at their real sizes, or tiny."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Case = tuple[nn.Module, dict[str, torch.Tensor]]  # With its arguments. The results include a loss.


def _build(model: str, config: str, **settings: Any) -> nn.Module:
    import transformers

    built: nn.Module = getattr(transformers, model)(getattr(transformers, config)(**settings))
    return built


def _images(tiny: bool) -> dict[str, torch.Tensor]:
    batch, side = (3, 32) if tiny else (32, 224)
    return {"pixel_values": torch.randn(batch, 3, side, side), "labels": torch.randint(2, (batch,))}


def _text(tiny: bool) -> dict[str, torch.Tensor]:
    ids = torch.randint(2, 64, (2, 12) if tiny else (8, 512))
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


_ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def resnet(tiny: bool) -> Case:
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]} if tiny else {}
    return _build("ResNetForImageClassification", "ResNetConfig", **sizes), _images(tiny)


def convnext(tiny: bool) -> Case:
    sizes = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_scale_init_value": 0.5} if tiny else {}
    return _build("ConvNextForImageClassification", "ConvNextConfig", **sizes), _images(tiny)


def vit(tiny: bool) -> Case:
    sizes = _ENCODER | {"image_size": 32, "patch_size": 8} if tiny else {}
    return _build("ViTForImageClassification", "ViTConfig", **sizes), _images(tiny)


def bert(tiny: bool) -> Case:
    sizes = _ENCODER | {"vocab_size": 64} if tiny else {}
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return _build("BertForMaskedLM", "BertConfig", **sizes, **dropout), _text(tiny)


def whisper(tiny: bool) -> Case:
    sizes = {"d_model": 32, "vocab_size": 64, "max_source_positions": 10} if tiny else {"d_model": 512}
    for side in ("encoder", "decoder"):
        layers, heads, hidden = (1, 2, 48) if tiny else (6, 8, 2048)
        sizes |= {f"{side}_layers": layers, f"{side}_attention_heads": heads, f"{side}_ffn_dim": hidden}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "decoder_start_token_id": 1}
    model = _build("WhisperForConditionalGeneration", "WhisperConfig", use_cache=False, **sizes, **tokens)
    ids = _text(tiny)["input_ids"][:, :128]
    features = torch.randn(len(ids), 80, 20 if tiny else 3000)
    # In training mode it branches on a random number, which no graph can hold. It has no dropout, and so is the same.
    return model.eval(), {"input_features": features, "decoder_input_ids": ids, "labels": ids.roll(-1, 1)}


def t5(tiny: bool) -> Case:
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2, "vocab_size": 64} if tiny else {}
    settings = {"dropout_rate": 0.0, "decoder_start_token_id": 0, "use_cache": False}
    return _build("T5ForConditionalGeneration", "T5Config", **sizes, **settings), _text(tiny)


def llama(tiny: bool) -> Case:
    """The real one has the shape of Llama 3.2 1B."""
    real = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    sizes = _ENCODER | {"num_key_value_heads": 1, "vocab_size": 64} if tiny else real | {"vocab_size": 128256}
    return _build("LlamaForCausalLM", "LlamaConfig", tie_word_embeddings=True, use_cache=False, **sizes), _text(tiny)


class UNet(nn.Module):
    """It predicts the noise in an image, as a diffusion model does."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU())

        self.top, self.middle, self.bottom = block(3, width), block(width, 2 * width, 2), block(2 * width, 4 * width)
        self.widen = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.up, self.last = block(4 * width, width), nn.Conv2d(2 * width, 3, 1)

    def forward(self, images: torch.Tensor, noise: torch.Tensor) -> dict[str, torch.Tensor]:
        top = self.top(images + noise)
        middle = self.middle(top)
        up = self.up(torch.cat([self.widen(self.bottom(F.max_pool2d(middle, 2))), middle], 1))
        sample = self.last(torch.cat([F.interpolate(up, scale_factor=2, mode="bilinear"), top], 1))
        return {"loss": F.mse_loss(sample, noise), "sample": sample}


def unet(tiny: bool) -> Case:
    images, noise = torch.randn(2, *((2, 3, 8, 8) if tiny else (16, 3, 128, 128)))
    return UNet(8 if tiny else 64), {"images": images, "noise": noise}


MODELS: dict[str, Callable[[bool], Case]] = {
    make.__name__: make for make in (resnet, convnext, vit, bert, whisper, t5, llama, unet)
}
