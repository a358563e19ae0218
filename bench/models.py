"""Fetch or export the real models that the benchmarks and the real-model tests use.

Usage: models.py OUT_DIR [NAME...]

MiniLM is published as ONNX. The others are exported from their pretrained weights, which needs
the packages in bench/requirements.txt. A model that is already in OUT_DIR is left alone.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

TOKEN_AXES = {0: "batch", 1: "sequence"}
T5_SENTENCES = {
    "Translate to German: The ferry leaves the harbour at seven.": "Die Fähre verlässt den Hafen",
    "Answer the question: what do bees make?": "Bees make honey",
}


def export(model: Any, inputs: dict[str, Any], output: str, path: Path) -> None:
    """Export the field `output` of a transformers model, with a dynamic batch and sequence."""
    import torch

    class OneOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return getattr(self.model(**dict(zip(inputs, values, strict=True))), output)

    axes = {name: TOKEN_AXES if v.ndim == 2 else {0: "batch"} for name, v in inputs.items()}
    if "decoder_input_ids" in axes:
        axes["decoder_input_ids"] = {0: "batch", 1: "answer"}
    torch.onnx.export(
        OneOutput().eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def export_classifier(name: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(name, attn_implementation="eager")
    export(model, {"pixel_values": torch.zeros(1, 3, 224, 224)}, "logits", path)
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    path.with_suffix(".labels").write_text("\n".join(labels) + "\n")


def export_encoder(name: str, inputs: list[str], path: Path) -> None:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name, attn_implementation="eager", use_cache=False)
    tokens = {key: torch.ones(1, 16, dtype=torch.int64) for key in inputs}
    export(model, tokens, "last_hidden_state", path)


def export_gpt2(path: Path) -> None:
    """Its attention masks the future itself, and the library's second mask cannot be traced."""
    from unittest.mock import patch

    with patch("transformers.models.gpt2.modeling_gpt2.create_causal_mask", return_value=None):
        export_encoder("openai-community/gpt2", ["input_ids"], path)


def export_t5(path: Path) -> None:
    """Encoder and decoder in one graph, with some sentences to run it on beside it."""
    import numpy as np
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name = "google/flan-t5-small"
    model = AutoModelForSeq2SeqLM.from_pretrained(
        name, attn_implementation="eager", use_cache=False
    )
    tokenize = AutoTokenizer.from_pretrained(name)
    asked = tokenize(list(T5_SENTENCES), padding=True, return_tensors="pt")
    answers = tokenize(
        [f"<pad> {text}" for text in T5_SENTENCES.values()], padding=True, return_tensors="pt"
    )
    inputs = {
        "input_ids": asked["input_ids"],
        "attention_mask": asked["attention_mask"],
        "decoder_input_ids": answers["input_ids"],
    }
    np.savez(path.with_suffix(".npz"), **{key: value.numpy() for key, value in inputs.items()})
    export(model, inputs, "logits", path)


def fetch_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


MAKERS: dict[str, Callable[[Path], None]] = {
    "minilm": fetch_minilm,
    "resnet18": lambda path: export_classifier("microsoft/resnet-18", path),
    "resnet50": lambda path: export_classifier("microsoft/resnet-50", path),
    "bert": lambda path: export_encoder(
        "google-bert/bert-base-uncased", ["input_ids", "attention_mask", "token_type_ids"], path
    ),
    "t5": export_t5,
    "vit": lambda path: export_classifier("google/vit-base-patch16-224", path),
    "gpt2": export_gpt2,
}


def main(args: list[str]) -> int:
    if not args or not set(args[1:]) <= set(MAKERS):
        print(f"usage: models.py OUT_DIR [{'|'.join(MAKERS)}]...", file=sys.stderr)
        return 2
    out = Path(args[0])
    out.mkdir(parents=True, exist_ok=True)
    for name in args[1:] or MAKERS:
        path = out / f"{name}.onnx"
        if not path.exists():
            partial = path.with_suffix(".partial")
            MAKERS[name](partial)
            partial.rename(path)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
