"""The peers, as their best user would run them: sorted batches, SDPA, fused AdamW, and bf16 where it is native."""

import os
from pathlib import Path

import numpy as np
import torch
import transformers
from peer_graphs import write_graphs
from race import Laps
from torch.nn import functional

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 512 if DEVICE == "cuda" else 32


def load(kind, folder, dtype=torch.float32, **options):
    model = getattr(transformers, kind).from_pretrained(folder, attn_implementation="sdpa", dtype=dtype, **options)
    return model.to(DEVICE), transformers.AutoTokenizer.from_pretrained(folder)


def serving_type(setup):
    return torch.bfloat16 if setup.precision == "bf16" else torch.float32


def columns(inputs):
    return [list(column) for column in zip(*inputs, strict=True)] if isinstance(inputs[0], tuple) else [list(inputs)]


def training(setup, model, loss_of, steps, *, tuned=True):
    """`steps` are tokenized already, as ours are after the first round."""

    def run(lap):
        optimizer = torch.optim.AdamW(model.train().parameters(), 4e-5, fused=tuned or None)
        while True:
            for step in steps:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=tuned and setup.precision == "bf16"):
                    loss = loss_of(step)
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()
            lap()

    return Laps(run)


def train(setup, tasks, batches, *, tuned=True):
    """A pass for each task, which is quicker than one padded pass for all."""
    encoder, tokenizer = load("AutoModel", setup.folder)
    heads = [torch.nn.Linear(encoder.config.hidden_size, task.outputs, device=DEVICE) for task in tasks.values()]

    def prepared(task, batch):
        inputs = tokenizer(*columns([e.input for e in batch]), padding=True, truncation=True, return_tensors="pt")
        return inputs.to(DEVICE), torch.tensor([task.target(example.label) for example in batch], device=DEVICE)

    def loss(head, batch):
        inputs, targets = batch
        outputs = head(functional.dropout(encoder(**inputs).last_hidden_state[:, 0], 0.1)).float()
        if targets.is_floating_point():
            return functional.mse_loss(outputs[:, 0], targets)
        return functional.cross_entropy(outputs, targets)

    steps = [list(map(prepared, tasks.values(), step)) for step in zip(*batches.values(), strict=True)]
    model = torch.nn.ModuleList([encoder, *heads])
    return training(setup, model, lambda step: sum(map(loss, heads, step)), steps, tuned=tuned)


def save_scorer(setup, *, onnx):
    """The encoder with a random one-number head, and its graphs in fp32 and int8."""
    torch.manual_seed(0)
    model, tokenizer = load("AutoModelForSequenceClassification", setup.folder, num_labels=1)
    model.save_pretrained(setup.scorer)
    tokenizer.save_pretrained(setup.scorer)
    if onnx:
        sample = tokenizer(["a b", "c d e", "f"], ["g", "h", "i"], padding=True, return_tensors="pt")
        write_graphs(model, dict(sample), Path(setup.scorer), return_dict=False)


def score_pairs(setup, groups, engine, copies=1):
    """`copies` runs the job that many times, as separate models would."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.scorer)
    forward = _ENGINES[engine](setup)

    def score(inputs):
        rows = tokenizer(*columns(inputs), truncation=True)
        order = np.argsort(list(map(len, rows.input_ids)))
        batches = (
            tokenizer.pad(
                {key: [rows[key][at] for at in order[start : start + BATCH]] for key in rows}, return_tensors="np"
            )
            for start in range(0, len(order), BATCH)
        )
        return np.concatenate([forward(dict(batch))[:, 0] for batch in batches])[order.argsort()]

    return lambda: [np.concatenate([score(group) for group in groups]) for _ in range(copies)][-1]


def embed(setup, texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(setup.folder, device=DEVICE, model_kwargs={"dtype": serving_type(setup)})
    return lambda: model.encode(texts, batch_size=BATCH)


def _transformers(setup):
    model, _ = load("AutoModelForSequenceClassification", setup.scorer, serving_type(setup))

    @torch.inference_mode()
    def forward(batch):
        return model(**{key: torch.from_numpy(v).to(DEVICE) for key, v in batch.items()}).logits.float().cpu().numpy()

    return forward


def _onnx_runtime(setup, name):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(Path(setup.scorer) / f"{name}.onnx")
    return lambda batch: session.run(None, batch)[0]


def _openvino(setup):
    import openvino

    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": setup.precision.replace("fp", "f")}
    compiled = openvino.Core().compile_model(Path(setup.scorer) / "plain.onnx", "CPU", hints)
    return lambda batch: compiled(batch)[0]


_ENGINES = {
    "transformers": _transformers,
    "OpenVINO": _openvino,
    "ONNX Runtime": lambda setup: _onnx_runtime(setup, "fp32"),
    "ONNX Runtime int8": lambda setup: _onnx_runtime(setup, "int8"),
}
