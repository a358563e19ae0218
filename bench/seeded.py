"""Real architectures with seeded weights, for a GPU machine that can fetch none.

Usage: seeded.py OUT_DIR NAME

A model that is already in OUT_DIR is left alone.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from models import export

SMALL = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


def inputs_for(name: str, batch: int, tokens: int = 128) -> dict[str, Any]:
    """Each sequence has a quarter of padding at most."""
    drawing = torch.Generator().manual_seed(1)
    if name in ("resnet50", "vit"):
        return {"pixel_values": torch.randn(batch, 3, 224, 224, generator=drawing)}
    lengths = torch.randint(tokens * 3 // 4, tokens, (batch, 1), generator=drawing)
    return {
        "input_ids": torch.randint(30000, (batch, tokens), generator=drawing),
        "attention_mask": (torch.arange(tokens) < lengths).long(),
        "token_type_ids": torch.randint(2, (batch, tokens), generator=drawing),
    }


def output_of(name: str) -> str:
    return "logits" if name in ("resnet50", "vit") else "last_hidden_state"


def make(name: str, attention: str) -> Any:
    torch.manual_seed(0)
    if name == "resnet50":
        config = transformers.ResNetConfig(num_labels=1000)
        model = transformers.ResNetForImageClassification(config)
    elif name == "vit":
        config = transformers.ViTConfig(num_labels=1000, attn_implementation=attention)
        model = transformers.ViTForImageClassification(config)
    else:
        sizes = SMALL if name == "minilm" else {}
        config = transformers.BertConfig(attn_implementation=attention, use_cache=False, **sizes)
        model = transformers.BertModel(config, add_pooling_layer=False)
    with torch.no_grad():
        # Biases of zero would hide faults, and a trained block adds little to its residual.
        for key, weight in model.named_parameters():
            if weight.ndim == 1:
                weight += 0.05 * torch.randn_like(weight)
            if key.endswith("layer.2.normalization.weight"):
                weight *= 0.2
    return model.eval()


def main(folder: str, name: str) -> None:
    path = Path(folder) / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        export(make(name, "eager"), inputs_for(name, 1, 16), output_of(name), partial)
        partial.rename(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
