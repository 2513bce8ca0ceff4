"""scikit-learn estimators around `eb.train`, for pipelines, cross-validation and parameter searches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.auto.train import train
from extrabert.data import Example
from extrabert.data.cells import as_text, is_blank
from extrabert.data.tables.columns import join_texts
from extrabert.errors import importing_extra, require
from extrabert.tasks import Classification, Regression, Task

with importing_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted

__all__ = ["ExtraBertClassifier", "ExtraBertRegressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Each column of `y` is a task of one model."""

    def __init__(
        self,
        encoder: Any = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        frozen: bool = False,
        max_length: int | None = None,
        pairs: bool = False,
        random_state: int | None = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.encoder = encoder
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.frozen = frozen
        self.max_length = max_length
        self.pairs = pairs
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.target_tags.multi_output = True
        return tags

    def _train(self, X: Any, columns: list[NDArray[Any]], tasks: Mapping[int, Task]) -> None:
        """`tasks` are by column. One that has none has a single value, which is then always the answer."""
        check_consistent_length(X, columns[0])
        require(tasks, "Every row of y is the same, so there is nothing to learn. Give rows that differ.")
        inputs = self._inputs(X)
        data = {
            _name(at): [
                Example(e.text, e.text_pair, label) for e, label in zip(inputs, columns[at].tolist(), strict=True)
            ]
            for at in tasks
        }
        given = {name: getattr(self, name) for name in ("epochs", "learning_rate", "batch_size", "max_length")}
        given["seed"] = self.random_state
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        options |= {"frozen": self.frozen, "progress": False, **(self.options or {})}
        changes = options.pop("tasks", {})
        named = {_name(at): replace(task, **changes.get(_name(at), {})) for at, task in tasks.items()}
        self.model_ = train(data, self.encoder, tasks=named, **options)
        self._first_row = [column[0] for column in columns]

    def _answers(self, X: Any, **options: Any) -> list[list[Any] | None]:
        """For each column of `y`, from one encoder pass. None for a column with a single value."""
        check_is_fitted(self)
        answers = self.model_.predict_all(self._inputs(X), list(self.model_.tasks), **options)
        return [answers.get(_name(at)) for at in range(len(self._first_row))]

    def _columns(self, y: Any) -> list[NDArray[Any]]:
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        require(y.ndim in (1, 2) and y.size, "y must have a label, or a row of labels, for each text.")
        require(not any(map(is_blank, y.flat)), "y has blank labels. Drop those rows, or give the table to eb.train.")
        self._y_is_flat, self._y_type = y.ndim == 1, y.dtype
        return list(y.reshape(len(y), -1).T)

    def _inputs(self, X: Any) -> list[Example]:
        is_pandas = hasattr(X, "notna")
        cells = np.asarray(X.astype(object).where(X.notna(), None) if is_pandas else X, object)
        require(cells.ndim in (1, 2), "X must have a text, or a row of texts, for each example.")
        rows = [list(map(as_text, row)) for row in (cells if cells.ndim == 2 else cells[:, None])]
        if not self.pairs:
            return [Example(join_texts(row)) for row in rows]
        require(cells.shape[1:] == (2,), "With pairs=True, X needs two columns of texts.")
        return [Example(first, second) for first, second in rows]

    def _predict(self, X: Any, dtype: Any) -> NDArray[Any]:
        answers = self._answers(X)
        predicted = np.empty((len(X), len(answers)), dtype)
        for at, column in enumerate(answers):
            predicted[:, at] = self._first_row[at] if column is None else column
        return predicted[:, 0] if self._y_is_flat else predicted


class ExtraBertClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`y` has a class for each text, or a column of classes or of 0 and 1 for each output.

    `X` holds texts. Several columns of them are joined, unless `pairs` is true. `options` has any further arguments
    of `eb.train`, and the other parameters are as there.

    Attributes:
        model_: The trained `MultiTaskModel`. Its tasks are "output_0", "output_1" and so on.
        classes_: The classes in the order of `predict_proba`; for several outputs, a list of them.

    >>> from extrabert.sklearn import ExtraBertClassifier
    >>> texts, labels = [e.text for e in reviews.train], [e.label for e in reviews.train]
    >>> classifier = ExtraBertClassifier(encoder).fit(texts, labels)
    >>> classifier.predict(["A lovely film."]).tolist()
    ['positive']
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        columns = self._columns(y)
        for column in columns:
            check_classification_targets(column.tolist())
        classes = [np.unique(column) for column in columns]
        self._train(X, columns, {at: Classification(own.tolist()) for at, own in enumerate(classes) if len(own) > 1})
        self.classes_ = classes[0] if len(classes) == 1 else classes
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self._predict(X, self._y_type)

    def predict_proba(self, X: Any) -> NDArray[np.float64] | list[NDArray[np.float64]]:
        """An array of (texts, classes); for several outputs, a list of them."""
        arrays = [
            np.ones((len(X), 1)) if rows is None else np.array([list(row.values()) for row in rows])
            for rows in self._answers(X, probabilities=True)
        ]
        return arrays[0] if len(arrays) == 1 else arrays

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several outputs a row counts only if all are right, as in `MultiOutputClassifier`."""
        predicted = self.predict(X).reshape(len(X), -1)
        true = (y.toarray() if hasattr(y, "toarray") else np.asarray(y)).reshape(predicted.shape)
        return float(np.average((predicted == true).all(1), weights=sample_weight))


class ExtraBertRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`y` has a number for each text, or a column of numbers for each output. The rest is as for the classifier."""

    def fit(self, X: Any, y: Any) -> Self:
        columns = [column.astype(float) for column in self._columns(y)]
        self._train(X, columns, {at: Regression() for at, column in enumerate(columns) if np.ptp(column) != 0})
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X, float)


def _name(column: int) -> str:
    return f"output_{column}"
