"""Train one BERT encoder on many tasks at once.

Names load on first use, so that reading data or asking for `--help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from extrabert.version import __version__ as __version__

if TYPE_CHECKING:
    from extrabert import data as data
    from extrabert import heads as heads
    from extrabert.auditing import *  # noqa: F403
    from extrabert.auto import *  # noqa: F403
    from extrabert.comparison import *  # noqa: F403
    from extrabert.distillation import *  # noqa: F403
    from extrabert.errors import DivergedError as DivergedError
    from extrabert.errors import ExtrabertError as ExtrabertError
    from extrabert.errors import InputError as InputError
    from extrabert.errors import NotFoundError as NotFoundError
    from extrabert.gradients import *  # noqa: F403
    from extrabert.heads import TaskHead as TaskHead
    from extrabert.heads import register_head as register_head
    from extrabert.model import *  # noqa: F403
    from extrabert.multitask import *  # noqa: F403
    from extrabert.reporting import *  # noqa: F403
    from extrabert.serving.runtime import *  # noqa: F403
    from extrabert.tasks import *  # noqa: F403
    from extrabert.tokenization import *  # noqa: F403
    from extrabert.training import *  # noqa: F403

_NAMES = {
    "errors": "DivergedError ExtrabertError InputError NotFoundError",
    "model": "BertConfig BertEncoder TokenVectors",
    "tokenization": "Tokenizer Tokens train_tokenizer",
    "gradients": "PCGrad Sequential Strategy Sum TorchJD Uncertainty register_strategy",
    "heads": "TaskHead register_head",
    "tasks": "Classification MaskedLM MultiLabel NextSentence QuestionAnswering Regression Retrieval Tagging "
    "Encoded Task register_task",
    "multitask": "MultiTaskModel Scores",
    "serving.runtime": "ExportedModel",
    "training": "Callback JsonLinesLog MultiTaskTrainer TensorBoard",
    "reporting": "Report",
    "auto": "train",
    "comparison": "Comparison compare",
    "auditing": "Audit Suspect audit",
    "distillation": "distil",
}
_PACKAGE_OF = {name: package for package, names in _NAMES.items() for name in names.split()}
_PUBLIC_PACKAGES = ("data", "heads")

if not TYPE_CHECKING:
    __all__ = [*_PUBLIC_PACKAGES, *_PACKAGE_OF]

    def __getattr__(name: str) -> Any:
        if name in _PUBLIC_PACKAGES:
            return import_module(f"{__name__}.{name}")
        if name in _PACKAGE_OF:
            return getattr(import_module(f"{__name__}.{_PACKAGE_OF[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
