import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

import extrabert as eb
from extrabert.model.checkpoints.files import find_checkpoint
from tests.support import VOCABULARY, three_tasks

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores already.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="how many times the resume test kills its run")
    parser.addoption("--loads", type=int, default=60, help="how many times the stress test loads during saves")
    parser.addoption("--real-checkpoints", action="store_true", help="also check every family's, about 4 GB")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXTRABERT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "EXTRABERT_DATA" not in os.environ:
        pytest.skip("EXTRABERT_DATA does not name a folder of real data sets")
    return Path(os.environ["EXTRABERT_DATA"]).resolve()


@pytest.fixture(scope="session")
def from_hub():
    def folder_of(name):
        try:
            return find_checkpoint(name, None)
        except eb.NotFoundError:
            if constants.HF_HUB_OFFLINE:
                pytest.skip(f"{name} is not in the cache, and HF_HUB_OFFLINE is set")
            raise

    return folder_of


@pytest.fixture
def real_checkpoint(request, from_hub):
    if not request.config.getoption("--real-checkpoints"):
        pytest.skip("needs --real-checkpoints")
    return from_hub


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random checkpoint, written by `transformers`."""
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("tiny")
    config = BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=64,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder


@pytest.fixture
def make_model(tiny, device):
    def make(tasks=None, **options):
        encoder = eb.BertEncoder.from_pretrained(tiny, **{"device": device, "precision": "fp32", **options})
        return eb.MultiTaskModel(encoder, tasks or three_tasks())

    return make
