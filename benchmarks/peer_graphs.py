"""One task of a trained model as a peer would serve it: `transformers`' own graph, fused and quantised by its tools.

ONNX Runtime fuses attention only in the graphs of `transformers` 4. For those, first run `python peer_graphs.py MODEL
TASK` in an environment that has it. This file needs no extrabert.
"""

import json
import logging
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import tokenizers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def write(model_folder: Path, task: str) -> None:
    """peer/ gets the task, with the same weights and pooling. peer-encoder/ gets the encoder in int8, for Optimum."""
    import torch
    import transformers
    from safetensors.torch import load_file

    tasks, heads = (
        json.loads((model_folder / "extrabert.json").read_text())["tasks"],
        load_file(model_folder / "heads.safetensors"),
    )
    weight, bias = (heads[f"{list(tasks).index(task)}.1.{part}"] for part in ("weight", "bias"))

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            options = {
                "add_pooling_layer": False,
                "attn_implementation": "eager" if transformers.__version__ < "5" else "sdpa",
            }
            self.encoder = transformers.AutoModel.from_pretrained(model_folder, **options)

        def forward(self, input_ids, attention_mask, token_type_ids):
            return self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state

    class Classifier(Encoder):
        def forward(self, input_ids, attention_mask, token_type_ids):
            hidden = super().forward(input_ids, attention_mask, token_type_ids)
            if tasks[task]["head"]["pooling"] == "first":
                return hidden[:, 0] @ weight.T + bias
            return (hidden * attention_mask[..., None]).sum(1) / attention_mask.sum(1, True) @ weight.T + bias

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    sample = dict(tokenizer(["a b", "c d e", "f"], padding=True, return_tensors="pt"))
    for name, model, output in [("peer", Classifier, "logits"), ("peer-encoder", Encoder, "last_hidden_state")]:
        (out := model_folder / name).mkdir(exist_ok=True)
        write_graphs(model(), sample, out, output)
        for file in ("tokenizer.json", "tokenizer_config.json", "config.json"):
            shutil.copy(model_folder / file, out)
    (out / "int8.onnx").replace(out / "model_quantized.onnx")
    for name in ("plain.onnx", "fp32.onnx"):
        (out / name).unlink()


def write_graphs(model, sample, folder, output="logits", **options):
    """plain.onnx as torch exports it, fp32.onnx with ONNX Runtime's fusions, and int8.onnx from its quantiser."""
    import onnx as graphs
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers import optimizer

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    plain, fused, rounded = (str(folder / f"{name}.onnx") for name in ("plain", "fp32", "int8"))
    # The older exporter writes the patterns that ONNX Runtime's BERT fusions look for.
    torch.onnx.export(
        model.eval(),
        (),
        plain,
        kwargs=sample | options,
        input_names=list(names := [n for n in ("input_ids", "attention_mask", "token_type_ids") if n in sample]),
        output_names=[output],
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in names},
        dynamo=False,
    )
    optimizer.optimize_model(plain, "bert", opt_level=0).save_model_to_file(fused)
    quantize_dynamic(
        fused,
        rounded,
        per_channel=True,
        reduce_range=not torch.cpu.get_capabilities().get("avx512_vnni"),
        op_types_to_quantize=["MatMul", "Attention"],
        extra_options={"DefaultTensorType": graphs.TensorProto.FLOAT},
    )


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


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
