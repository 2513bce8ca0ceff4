"""DataFrames in and out, and the scikit-learn estimators."""

import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

import extrabert as eb
from extrabert.sklearn import ExtraBertClassifier, ExtraBertRegressor
from tests.support import tickets

QUICK = {"epochs": 20, "learning_rate": 3e-3}


@pytest.fixture(scope="module")
def model(tiny):
    label = {"mood": "mood", "size": "size", "animals": ["cat", "dog"]}
    return eb.train(tickets(400), tiny, text=["subject", "body"], label=label, progress=False, **QUICK)


def test_predict_frame_keeps_the_index_and_the_frame(model):
    frame = tickets(6, 1).set_axis([5, 5, 3, "x", 1, 0])
    frame.iloc[2, :2] = None
    before, answered = frame.copy(), model.predict_frame(frame)
    assert frame.equals(before) and answered[frame.columns].equals(frame)
    added = ["mood_prediction", "mood_confidence", "size_prediction", "animals_prediction"]
    assert list(answered.columns[len(frame.columns) :]) == added and answered[added].iloc[2].isna().all()
    texts = (frame.subject + "\n" + frame.body).dropna().tolist()
    assert answered.animals_prediction.dropna().tolist() == model.predict("animals", texts)
    assert "mood_prediction_2" in model.predict_frame(answered, ["mood"]) and model.predict_frame(frame[:0]).empty


def test_polars_gets_the_same_answers(model):
    frame = tickets(30, 1)
    answered = model.predict_frame(pl.DataFrame(frame.to_dict("list")))
    assert isinstance(answered, pl.DataFrame) and answered.to_dicts() == model.predict_frame(frame).to_dict("records")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_evaluate_all_scores_the_tasks_whose_columns_a_frame_has(convert, model):
    frame = tickets(50, 1)
    scores = model.evaluate_all(convert(frame.to_dict("list")))
    label = {"mood": "mood", "size": "size", "animals": ["cat", "dog"]}
    assert scores == model.evaluate_all(eb.data.read_tasks(frame, text=["subject", "body"], label=label))
    assert scores["mood"]["accuracy"] > 0.9 and scores["mood"] == model.evaluate("mood", frame)
    assert list(model.evaluate_all(frame.drop(columns=["size", "dog"])).tasks) == ["mood"]
    assert list(model.evaluate_all(frame.assign(size=None)).tasks) == ["mood", "animals"]
    with pytest.raises(eb.InputError, match="row 0: the label 'odd' is not among"):
        model.evaluate_all(frame.assign(mood="odd"))


def test_the_columns_are_saved(model, tmp_path):
    model.save_pretrained(tmp_path)
    assert eb.MultiTaskModel.from_pretrained(tmp_path).columns == model.columns


def test_a_frame_for_each_task_and_for_dev(tiny):
    model = eb.train({"mood": tickets(40)}, tiny, 1, dev={"mood": tickets(7, 1)}, progress=False)
    assert model.report.tasks["mood"].dev_examples == 7
    model = eb.train(tickets(40), tiny, 1, label=["mood", "size"], dev=tickets(7, 1), progress=False)
    assert [task.dev_examples for task in model.report.tasks.values()] == [7, 7]


def test_a_notebook_shows_the_report_in_a_frame_of_its_own(model):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(model.report._repr_html_())
    [(tag, attributes)] = tags
    assert tag == "iframe" and "sandbox" in attributes and attributes["srcdoc"] == model.report.to_html()


def test_cross_validation_and_grid_search(tiny):
    frame = tickets(400)
    classifier = ExtraBertClassifier(tiny, **QUICK)
    assert cross_val_score(classifier, frame.body, frame.mood, cv=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(classifier, {"learning_rate": [1e-7, 3e-3]}, cv=2)
    search.fit(frame[["subject", "body"]], frame[["mood", "subject"]])
    assert search.best_params_ == {"learning_rate": 3e-3} and search.best_score_ > 0.8
    again = pickle.loads(pickle.dumps(search.best_estimator_))
    assert again.predict(frame[["subject", "body"]][:3]).tolist() == frame[["mood", "subject"]][:3].to_numpy().tolist()


def test_indicator_columns_with_one_that_never_applies(tiny):
    frame = tickets(60).assign(never=0)
    y = frame[["cat", "never", "dog"]].to_numpy()
    classifier = ExtraBertClassifier(tiny, epochs=1).fit(frame.body.tolist(), y)
    predicted, chances = classifier.predict(frame.body), classifier.predict_proba(frame.body)
    assert predicted.shape == y.shape and predicted.dtype == y.dtype and not predicted[:, 1].any()
    assert [each.shape[1] for each in chances] == [2, 1, 2] and (chances[2].argmax(1) == predicted[:, 2]).all()
    assert len(cross_val_score(classifier, frame.body, y, cv=2, scoring="f1_micro", error_score="raise")) == 2


def test_a_regressor_with_one_or_several_outputs(tiny):
    frame = tickets(400)
    y = np.column_stack([frame.mood == "good", frame["size"]])
    regressor = ExtraBertRegressor(tiny, pairs=True, **QUICK).fit(frame[["subject", "body"]], y)
    assert regressor.score(frame[["subject", "body"]], y) > 0.6 and regressor.model_.tasks["output_0"].takes_pairs
    assert ExtraBertRegressor(tiny, epochs=1).fit(frame.body, y[:, 1]).predict(["a cat"]).shape == (1,)


def test_a_dev_table_gives_only_its_own_column_and_rows(tiny, tmp_path):
    frame, options = tickets(60).assign(split=["train", "dev", "test"] * 20), {"max_steps": 1, "progress": False}
    frame.to_csv(tmp_path / "a.csv", index=False)
    model = eb.train({"dog": tmp_path / "a.csv"}, tiny, dev={"dog": frame}, **options)
    assert model.columns["dog"]["label"] == "dog" and model.report.tasks["dog"].dev_examples == 20
    with pytest.raises(eb.InputError, match="which is that of 'cat'"):
        eb.train(frame, tiny, text="body", label=["cat", "dog"], dev=tickets(9, 1)[["body", "cat"]], **options)


def test_every_task_is_scored_on_the_same_part(model):
    frame = tickets(60, 1).assign(split=["train", "dev", "test"] * 20)
    frame.loc[frame.split == "test", "size"] = None
    assert list(model.evaluate_all(frame).tasks) == ["mood", "animals"]


def test_words_in_rows_are_not_tagged_one_by_one(make_model):
    frame = pd.DataFrame({"sentence_id": [1, 1, 2, 2], "word": ["a", "cat", "a", "dog"]})
    with pytest.raises(eb.InputError, match="a word in each row"):
        make_model({"x": eb.Tagging(["O", "B-x"])}).predict_frame(frame, text="word")
