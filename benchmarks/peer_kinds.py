"""Each kind of task in `transformers`, on batches that are already sorted by length."""

import torch
import transformers
from peers import DEVICE, columns, load, serving_type, training

import extrabert as eb

_PADDED = {"padding": True, "truncation": True, "return_tensors": "pt"}


def train(setup, task, batches):
    model, tokenizer = _load(setup, task, torch.float32)
    steps = [_inputs(task, tokenizer, batch, True).to(DEVICE) for batch in batches]
    return training(setup, model, lambda inputs: model(**inputs).loss, steps)


def predict(setup, task, batches):
    """It stops at the likeliest indices, and so does a little less than we do."""
    model, tokenizer = _load(setup, task, serving_type(setup))

    @torch.inference_mode()
    def answer(batch):
        inputs = _inputs(task, tokenizer, batch, False).to(DEVICE)
        outputs = model(**inputs)
        if isinstance(task, eb.MaskedLM):
            return outputs.logits[inputs.input_ids == tokenizer.mask_token_id].argmax(-1).tolist()
        return [logits.argmax(-1).tolist() for logits in outputs.values()]

    return lambda: len(list(map(answer, batches)))


def _load(setup, task, dtype):
    kinds = {eb.Tagging: "TokenClassification", eb.QuestionAnswering: "QuestionAnswering", eb.MaskedLM: "MaskedLM"}
    options = {"num_labels": len(task.labels)} if hasattr(task, "labels") else {}
    return load(f"AutoModelFor{kinds.get(type(task), 'SequenceClassification')}", setup.folder, dtype, **options)


def _inputs(task, tokenizer, batch, labelled):
    if isinstance(task, eb.Tagging):
        inputs = tokenizer([example.words for example in batch], is_split_into_words=True, **_PADDED)
    else:
        inputs = tokenizer(*columns([example.input for example in batch]), **_PADDED)
    if not labelled:
        return inputs
    match task:
        case eb.Tagging():
            inputs["labels"] = torch.full_like(inputs.input_ids, -100)
            for row, example in enumerate(batch):
                first_token = {word: at for at, word in reversed(list(enumerate(inputs.word_ids(row))))}
                tags = {first_token[at]: tag for at, tag in enumerate(task.target(example.label)) if at in first_token}
                inputs["labels"][row, list(tags)] = torch.tensor(list(tags.values()))
        case eb.QuestionAnswering():
            answers = [task.target(example.label)[0] for example in batch]
            for key, characters in [
                ("start", [at for _, at in answers]),
                ("end", [at + len(t) - 1 for t, at in answers]),
            ]:
                tokens = [inputs.char_to_token(row, at, 1) or 0 for row, at in enumerate(characters)]
                inputs[f"{key}_positions"] = torch.tensor(tokens)
        case eb.MaskedLM():
            masker = transformers.DataCollatorForLanguageModeling(tokenizer)
            inputs["input_ids"], inputs["labels"] = masker.torch_mask_tokens(inputs.input_ids)
        case _:
            targets = torch.stack([torch.as_tensor(task.target(example.label)) for example in batch])
            inputs["labels"] = targets.float() if isinstance(task, eb.MultiLabel) else targets
    return inputs
