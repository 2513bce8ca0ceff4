"""Build api.md from the docstrings: `python docs/make_api.py`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import extrabert as eb
from extrabert import sklearn

PAGE = Path(__file__).with_name("api.md")
NAMES = (
    "In the examples, `eb` is `extrabert`, `encoder` is a `BertEncoder`, and `reviews` and `questions` are labelled "
    "examples: texts with their sentiment, and pairs that may be paraphrases."
)
METHODS = {
    eb.BertEncoder: "from_pretrained from_scratch save_pretrained embed fit_standardiser token_vectors freeze "
    "use_precision compile",
    eb.MultiTaskModel: "from_pretrained predict predict_all predict_frame embed evaluate evaluate_all add_task "
    "replace_task rename_task remove_task add_labels give_own_layers head "
    "save_pretrained export_onnx export_transformers push_to_hub model_card",
    eb.ExportedModel: "from_pretrained",
    eb.MultiTaskTrainer: "fit",
    eb.Audit: "save",
    eb.Report: "save_html",
    eb.Strategy: "plan weigh loss_weights reset state_dict load_state_dict",
    eb.Task: "outputs target loss loss_of decode score headline is_error fit check expand encode augment build "
    "calibrate confidence recognises from_examples reading_options stratum describe baseline baseline_answers findings "
    "served serving_notes",
    eb.TaskHead: "build",
    eb.Callback: "on_start on_step on_record on_end",
    eb.Tokenizer: "encode",
}


def signature(thing) -> str:
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    factories = (
        {f.name: f.default_factory for f in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else {}
    )
    parameters = []
    for name, parameter in inspect.signature(thing).parameters.items():
        default = factories[name]() if repr(parameter.default) == "<factory>" else parameter.default
        if name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def markdown(docstring: str) -> str:
    """Lists under "Args:" become bullets, and examples become code."""
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", docstring, flags=re.M)
    text = re.sub(r"^    (\w[\w, ]*): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^ {8}", "  ", text, flags=re.M)
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.M)


def entry(level: str, name: str, thing) -> Iterator[str]:
    yield f"{level} `{name}`"
    if arguments := signature(thing):
        yield f"`{name.rpartition('.')[2]}{arguments}`"
    # A dataclass without a docstring is given its signature as one.
    if thing.__doc__ and not thing.__doc__.startswith(f"{getattr(thing, '__name__', '')}("):
        yield markdown(inspect.cleandoc(thing.__doc__))


def page() -> str:
    parts = ["# API reference", "`python docs/make_api.py` builds this page from the docstrings.", NAMES]
    for prefix, package in [("eb", eb), ("eb.data", eb.data), ("eb.heads", eb.heads), ("extrabert.sklearn", sklearn)]:
        for name in sorted(package.__all__, key=str.lower):
            thing = getattr(package, name)
            if callable(thing) and (package is eb or name not in eb.__all__):
                parts += entry("##", f"{prefix}.{name}", thing)
                for method in METHODS.get(thing, "").split():
                    parts += entry("###", f"{name}.{method}", getattr(thing, method))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
