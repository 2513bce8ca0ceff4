import numpy as np
import pytest
from starlette.testclient import TestClient

from extrabert.serving.http.app import create_app
from extrabert.serving.http.guard import Access
from extrabert.serving.http.limits import Limits
from tests.tasks.test_retrieval import TEXTS, load, saved  # noqa: F401


def test_every_route_gives_the_retrieval_tasks_vectors(saved):  # noqa: F811
    model = load(saved)
    vectors = model.embed(TEXTS)
    with TestClient(
        create_app(model, "model", list(model.tasks), Access(), Limits()), base_url="http://127.0.0.1"
    ) as client:
        found = [
            client.post("/embed", json={"inputs": TEXTS, "task": "search"}).json(),
            [row["embedding"] for row in client.post("/v1/embeddings", json={"input": TEXTS}).json()["data"]],
            [row["search"]["prediction"] for row in client.post("/predict_all", json={"inputs": TEXTS}).json()],
        ]
        ranks = client.post("/rerank", json={"query": TEXTS[1], "texts": TEXTS[:2]}).json()
        assert client.post("/embed", json={"inputs": TEXTS, "task": "mood"}).status_code == 422
    np.testing.assert_allclose(found, [vectors] * 3, atol=1e-5)
    assert [(r["index"], r["score"]) for r in ranks] == [
        (1, pytest.approx(1)),
        (0, pytest.approx(vectors[0] @ vectors[1])),
    ]
