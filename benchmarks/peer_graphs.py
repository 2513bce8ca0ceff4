"""One task of a trained model as a peer would serve it: `transformers`' own graph, fused and quantised by its tools."""

import logging
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import tokenizers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def write(model_folder: Path, task: str, out: Path) -> None:
    """It has the same weights and the same pooling, so any difference in quality is the engine's."""
    import torch
    import transformers
    from peers import write_graphs

    import extrabert as eb

    ours = eb.MultiTaskModel.from_pretrained(model_folder, precision="fp32", device="cpu")

    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = transformers.AutoModel.from_pretrained(model_folder, add_pooling_layer=False)
            self.head = ours.head(task)

        def forward(self, input_ids, attention_mask, token_type_ids):
            hidden = self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state
            if ours.tasks[task].head.pooling == "first":
                return self.head(hidden[:, 0])
            return self.head((hidden * attention_mask[..., None]).sum(1) / attention_mask.sum(1, True))

    out.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    sample = transformers.AutoTokenizer.from_pretrained(model_folder)(
        ["a b", "c d e", "f"], padding=True, return_tensors="pt"
    )
    write_graphs(Classifier(), {name: sample[name] for name in INPUTS}, out)
    ours.encoder.tokenizer.backend.save(str(out / "tokenizer.json"))


def write_encoder(model_folder: Path, out: Path) -> None:
    """The encoder alone, in int8, as a checkpoint for Optimum."""
    import transformers
    from peers import write_graphs

    encoder = transformers.AutoModel.from_pretrained(model_folder, add_pooling_layer=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    out.mkdir(parents=True, exist_ok=True)
    sample = dict(tokenizer(["a b", "c d e", "f"], padding=True, return_tensors="pt"))
    write_graphs(encoder, sample, out, output="last_hidden_state", return_dict=False)
    (out / "int8.onnx").replace(out / "model_quantized.onnx")
    for name in ("plain.onnx", "fp32.onnx"):
        (out / name).unlink()
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        shutil.copy(model_folder / name, out)


def predictor(folder: Path, engine: str, precision: str):
    """A function from texts to their logits, which sorts them by length and runs 32 at a time."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(512)
    tokenizer.enable_padding()
    forward = {"onnx": _onnx_runtime, "openvino": _openvino}[engine](folder, precision)

    def batch(texts):
        rows = tokenizer.encode_batch_fast(texts)
        parts = [row.ids for row in rows], [row.attention_mask for row in rows], [row.type_ids for row in rows]
        return forward({name: np.array(part) for name, part in zip(INPUTS, parts, strict=True)})

    def predict(texts):
        if len(texts) <= 32:
            return batch(texts)
        order = np.argsort([sum(row.attention_mask) for row in tokenizer.encode_batch_fast(texts)])
        parts = [batch([texts[at] for at in order[start : start + 32]]) for start in range(0, len(order), 32)]
        return np.concatenate(parts)[order.argsort()]

    return predict


def _onnx_runtime(folder, precision):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / f"{precision}.onnx")
    return lambda inputs: session.run(None, inputs)[0]


def _openvino(folder, precision):
    import openvino

    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = openvino.Core().compile_model(folder / "plain.onnx", "CPU", hints).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)[0]
