import asyncio
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import softmax

import extrabert as eb
from extrabert.data import Example
from extrabert.serving.http.batcher import Batcher
from extrabert.serving.http.limits import Limits, RefusedError
from extrabert.serving.http.metrics import Metrics
from tests.support import ROOT, moods, rated_pairs, tagged, topics, train

TEXTS = ["the cat naps good", "a very dull dog", "it"]
SECRET = "my card is 4111"
FAILING_KIND = """
from dataclasses import dataclass
import extrabert as eb

@eb.register_task("failing")
@dataclass(frozen=True)
class Failing(eb.Regression):
    def encode(self, examples, tokenizer, *, labelled):
        for example in examples:
            if "card" in example.text:
                raise RuntimeError(example.text)
            __import__("time").sleep(example.text.count("wait"))
        return super().encode(examples, tokenizer, labelled=labelled)

if __name__ == "__main__":
    encoder = eb.BertEncoder.from_pretrained(__import__("sys").argv[1])
    eb.MultiTaskModel(encoder, {"x": Failing()}).save_pretrained("failing-model")
"""


class Client:
    def __init__(self, process, port):
        self.process, self.port, self.url = process, port, f"http://127.0.0.1:{port}"

    def send(self, route, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = json.dumps(body) if isinstance(body, dict) else body
        try:
            connection.request(
                "GET" if body is None else "POST", route, content, {"Content-Type": "application/json", **headers}
            )
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def __call__(self, route, **body):
        status, content = self.send(route, body or None)
        assert status == 200, content
        return content


@contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-m", "extrabert", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            lines = []
            while "Listening" not in "".join(lines):
                lines.append(process.stderr.readline())
                assert lines[-1], lines
            yield Client(process, int(re.search(r"http://127\.0\.0\.1:(\d+)", lines[-1])[1]))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    tasks = {
        "mood": eb.Classification(["bad", "good"]),
        "<b>topics</b>": eb.MultiLabel(["cat", "dog", "film"]),
        "tags": eb.Tagging(["O", "B-good", "B-bad", "I-bad"]),
        "alike": eb.Regression(0, 2),
    }
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, precision="fp32"), tasks)
    train(
        model,
        dict(zip(tasks, [moods(60), topics(60), tagged(60), rated_pairs(60)], strict=True)),
        4,
        learning_rate=3e-3,
    )
    folder = tmp_path_factory.mktemp("served")
    model.save_pretrained(folder / "model")
    model.export_onnx(folder / "export")
    return model, folder


@pytest.fixture(scope="module", params=["model", "export"])
def client(saved, request):
    with serving(
        saved[1] / request.param, "--precision", "fp32", "--max-inputs", 8, "--max-body-bytes", 9999
    ) as client:
        yield client


def test_predict_has_the_shapes_of_text_embeddings_inference(saved, client):
    model, _ = saved
    expected = model.predict("mood", TEXTS, probabilities=True)
    batch = client("/predict", inputs=[[text] for text in TEXTS], task="mood")
    for answer, probabilities in zip(
        [client("/predict", inputs=TEXTS[0], task="mood"), *batch], expected[:1] + expected, strict=True
    ):
        assert {each["label"]: each["score"] for each in answer} == pytest.approx(probabilities, abs=1e-4)
        assert answer[0]["score"] >= answer[1]["score"]
    assert len(client("/predict", inputs=TEXTS[:2], task="mood")) == 2
    logits = [each["score"] for each in client("/predict", inputs=TEXTS[0], task="mood", raw_scores=True)]
    assert max(softmax(logits)) == pytest.approx(max(expected[0].values()), abs=1e-4)
    [value] = client("/predict", inputs=TEXTS[:2])
    assert [value["score"]] == pytest.approx(model.predict("alike", [TEXTS[:2]]), abs=1e-4)
    assert client("/predict", inputs=TEXTS, task="tags") == model.predict("tags", TEXTS)


def test_concurrent_requests_each_get_their_own_answers(saved, client):
    texts = [example.text for example in moods(120, 5)]
    expected = saved[0].predict_all(texts, confidence=True)
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda text: client("/predict_all", inputs=text), texts))
    for task, own in expected.items():
        assert [answer[task]["prediction"] for answer in answers] == [prediction for prediction, _ in own]
        assert [answer[task]["confidence"] for answer in answers] == pytest.approx([c for _, c in own], abs=1e-4)
    samples = [sample for family in text_string_to_metric_families(client("/metrics")) for sample in family.samples]
    assert any(s.labels == {"route": "/predict_all", "status": "200"} and s.value >= 120 for s in samples)


def test_rerank_and_embed(saved, client):
    from openai import OpenAI

    model, _ = saved
    scores = model.predict("alike", [("good", text) for text in TEXTS])
    ranks = client("/rerank", query="good", texts=TEXTS, return_text=True)
    assert [(r["index"], r["text"]) for r in ranks] == [(at, TEXTS[at]) for at in np.argsort(scores)[::-1]]
    assert [rank["score"] for rank in ranks] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)

    vectors = model.embed(TEXTS)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(client("/embed", inputs=TEXTS, normalize=False), vectors, atol=1e-4)
    np.testing.assert_allclose(client("/embed", inputs=TEXTS[0]), units[:1], atol=1e-4)
    with OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0) as openai:
        for options in ({}, {"encoding_format": "float"}):
            answer = openai.embeddings.create(model="any", input=TEXTS, **options)
            np.testing.assert_allclose([each.embedding for each in answer.data], units, atol=1e-4)
    assert answer.usage.prompt_tokens == sum(map(len, model.encoder.tokenizer.encode(TEXTS)))


def test_info_names_the_tasks_and_no_path(saved, client):
    info = client("/info")
    assert (list(info["tasks"]), info["max_client_batch_size"]) == (list(saved[0].tasks), 8)
    assert info["model_type"]["classifier"]["id2label"] == {"0": "bad", "1": "good"}
    assert str(saved[1]) not in json.dumps(info)
    assert client.send("/health") == (200, "")
    assert {"/predict", "/embed", "/rerank", "/v1/embeddings"} < set(client("/openapi.json")["paths"])


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("/predict", b'{"inputs": ', 422, "Send a JSON object"),
        ("/predict", b"\xff\xfe\xfa", 422, "Send a JSON object"),
        ("/predict", b"[" * 9000, 422, "Send a JSON object"),
        ("/predict", {"text": "a"}, 422, "'inputs' is missing"),
        ("/predict", {"inputs": 3}, 422, "Should be text"),
        ("/predict", {"inputs": []}, 422, "no inputs"),
        ("/predict", {"inputs": "a"}, 422, "Name one of"),
        ("/predict", {"inputs": "a", "task": "moods"}, 422, "Unknown task"),
        ("/predict", {"inputs": "a", "task": "alike"}, 422, "takes pairs"),
        ("/predict", {"inputs": [["a", "b", "c"]]}, 422, "a pair of strings"),
        ("/predict_all", {"inputs": "\ud83d"}, 422, "half of a character|Should be text"),
        ("/predict_all", {"inputs": ["a"] * 9}, 413, "may have 8 inputs"),
        ("/predict_all", {"inputs": "cat " * 99, "truncate": False}, 413, "longer than the model reads"),
        ("/embed", {"inputs": "cat " * 3000}, 413, "over 9,999 bytes"),
        ("/embed", [b"x" * 4000] * 3, 413, "over 9,999 bytes"),
        ("/embed", {"inputs": "a", "prompt_name": "query"}, 422, "Unknown prompt_name"),
        ("/embed", {"inputs": "a", "truncation_direction": "Left"}, 422, "truncation_direction"),
        ("/embed", {"inputs": "a", "dimensions": 33}, 422, "32 dimensions"),
        ("/rerank", {"query": "a", "texts": ["a"], "task": "mood"}, 422, "Unknown task for reranking"),
        ("/nowhere", {"inputs": "a"}, 404, "lists the routes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_refused(client, route, body, status, message):
    found, content = client.send(route, body)
    assert (found, content["error_type"]) == (status, "Validation")
    assert re.search(message, content["error"])


def test_a_web_page_cannot_use_a_local_server(client):
    assert client.send("/info", Host="pages.example")[0] == 403
    assert client.send("/embed", {"inputs": "a"}, **{"Content-Type": "text/plain"})[0] == 422


def test_a_key_guards_all_but_the_page_and_health(saved):
    with serving(saved[1] / "export", EXTRABERT_API_KEY="sesame") as client:
        routes = {"/": None, "/health": None, "/info": None, "/metrics": None, "/embed": {"inputs": "a"}}
        for key, expected in [("", 401), ("Bearer sesam", 401), ("Bearer sésame", 401), ("Bearer sesame", 200)]:
            statuses = [client.send(route, body, Authorization=key)[0] for route, body in routes.items()]
            assert statuses == [200, 200, expected, expected, expected]


def test_another_address_needs_a_key(tmp_path, monkeypatch):
    from click.testing import CliRunner

    from extrabert.cli import main

    monkeypatch.setenv("EXTRABERT_API_KEY", "")
    # There is no model, so that nothing could listen even if the check were gone.
    result = CliRunner().invoke(main, ["serve", str(tmp_path), "--host", "0.0.0.0"])
    assert result.exit_code == 2
    assert "Give --api-key, or --no-api-key" in result.output


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_overload_failure_and_shutdown(tiny, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING_KIND)
    subprocess.run([sys.executable, "failing.py", tiny], cwd=tmp_path, check=True)
    options = "--import", tmp_path / "failing.py", "--max-concurrent-requests", 3
    with serving(tmp_path / "failing-model", *options) as client, ThreadPoolExecutor(3) as pool:

        def until(sample):
            deadline = time.monotonic() + 30
            while sample not in client("/metrics"):
                assert time.monotonic() < deadline

        accepted = [pool.submit(client.send, "/predict", {"inputs": "wait wait wait"})]
        until("te_batch_next_size_count 1.0")
        accepted += [pool.submit(client.send, f"/predict?{SECRET[-4:]}", {"inputs": text}) for text in (SECRET, "cat")]
        until("te_queue_size 2.0")
        assert client.send("/predict", {"inputs": "cat"})[0] == 429
        client.process.send_signal(signal.SIGTERM)
        assert [future.result()[0] for future in accepted] == [200, 500, 200]
        assert client.process.wait(30) == 0
        log = client.process.stderr.read()
    assert "RuntimeError" in log
    assert SECRET[-4:] not in re.sub(r'File ".*', "", log)


def test_batches_keep_to_the_budget_and_a_lone_request_goes_at_once():
    batches, may_finish = [], threading.Event()

    def work(examples):
        batches.append([example.text for example in examples])
        may_finish.wait(30)
        return [example.text.upper() for example in examples]

    async def run():
        batcher = Batcher(Limits(batch_tokens=7, waiting_tokens=10), Metrics())
        requests = [asyncio.create_task(batcher.run(work, [Example("a")]))]
        while not batches:
            await asyncio.sleep(0.001)
        requests += [asyncio.create_task(batcher.run(work, [Example(text)])) for text in "bcdefg"]
        await asyncio.sleep(0)
        may_finish.set()
        return await asyncio.gather(*requests, return_exceptions=True)

    *answers, refusal = asyncio.run(run())
    assert batches == [["a"], ["b", "c", "d"], ["e", "f"]]
    assert answers == [[text] for text in "ABCDEF"]
    assert isinstance(refusal, RefusedError)
    assert refusal.status == 429


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_in_a_browser(saved):
    from playwright.sync_api import expect, sync_playwright

    model, folder = saved
    with serving(folder / "export", "--api-key", "sesame") as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(client.url)
        page.get_by_label("API key").fill("sesame")
        page.get_by_label("Text", exact=True).fill(TEXTS[0])
        page.get_by_role("button").click()
        cells = page.locator("#answers tr").first.locator("td")
        expect(cells.nth(1)).to_have_text(model.predict("mood", TEXTS[:1])[0])
        expect(page.locator("#answers td:first-child")).to_have_text(["mood", "<b>topics</b>", "tags"])
        page.get_by_label("Second text").fill(TEXTS[1])
        page.get_by_role("button").click()
        expect(cells.first).to_have_text("alike")
        browser.close()
    assert all(url.startswith(client.url) for url in fetched)
