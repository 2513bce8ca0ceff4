"""Runs the examples in the docstrings, and compares their output."""

import doctest
import importlib

import pytest
import torch

import extrabert as eb
from extrabert.data.datasets.toy import toy_data
from tests.support import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "extrabert").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", MODULES)
def test_examples_give_their_output(module, from_hub):
    data = toy_data()
    names = {"eb": eb, "torch": torch, "reviews": data["sentiment"], "questions": data["paraphrase"]}
    names["encoder"] = eb.BertEncoder.from_pretrained(from_hub("google/bert_uncased_L-2_H-128_A-2"))
    module = importlib.import_module(module)
    assert all(test.examples[-1].want for test in doctest.DocTestFinder().find(module) if test.examples)
    failed, attempted = doctest.testmod(module, globs=names)
    assert attempted and not failed
