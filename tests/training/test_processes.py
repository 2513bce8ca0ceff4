import json
import random
import signal

import pytest
from safetensors.torch import load_file

import extrabert as eb
from extrabert.training.micro_batches import share
from tests.conftest import needs_cuda
from tests.support import encode, finish, relative_error, rows_of, same_weights, snapshot, start_processes, three_data
from tests.training import workers


def run(count, *arguments):
    return finish(start_processes(count, "-m", "tests.training.workers", *arguments))


def succeed(count, *arguments):
    for status, output in run(count, *arguments):
        assert status == 0, output


@pytest.fixture(scope="module", params=[(2, "cpu"), (3, "cpu"), pytest.param((2, "cuda:0"), marks=needs_cuda)], ids=str)
def together(request, tiny, tmp_path_factory):
    (count, place), folder = request.param, tmp_path_factory.mktemp("together")
    succeed(count, "together", tiny, folder, place)
    return count, folder


def test_processes_compute_the_gradient_of_one_batch(together, tiny):
    count, folder = together
    expected = workers.step_gradients(workers.plain_model(tiny)) | workers.shared_gradients(tiny)
    for rank in range(count):
        for strategy, gradient in load_file(folder / f"gradients{rank}").items():
            assert relative_error(gradient, expected[strategy]) < 1e-5, strategy


def test_a_summed_step_sends_one_gradient(together, tiny):
    sent = json.loads((together[1] / "results0").read_text())["sent"]
    assert 0.9 < sum(sent) / sum(p.numel() for p in workers.plain_model(tiny).parameters()) <= 1


def test_three_dev_rows_count_once_each(together, tiny):
    count, folder = together
    alone = workers.short_fit(workers.plain_model(tiny)).history
    for rank in range(count):
        history = json.loads((folder / f"results{rank}").read_text())["history"]
        for shared, expected in zip(history, alone, strict=True):
            for task, scores in expected.scores.tasks.items():
                assert shared["scores"]["tasks"][task] == pytest.approx(scores, abs=1e-3)


def test_all_end_with_the_same_weights_and_statistics_and_only_the_first_writes(together):
    count, folder = together
    saved = snapshot(eb.MultiTaskModel.from_pretrained(folder / "model", device="cpu"))
    assert saved["heads.0.2.running_mean"].abs().sum() > 0
    assert all(same_weights(saved, load_file(folder / f"weights{rank}")) for rank in range(count))
    assert [path.name for path in folder.glob("log*")] == ["log0"]


def test_when_one_dies_the_others_stop(tiny, tmp_path):
    *others, (status, _) = run(3, "one_is_signalled", tiny, tmp_path, int(signal.SIGKILL))
    assert status == -signal.SIGKILL
    assert all(status == 1 and "lost touch" in output for status, output in others)


def test_a_signal_to_one_stops_all_and_they_resume_exactly(tiny, tmp_path):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    assert [status for status, _ in run(2, "one_is_signalled", tiny, broken, int(signal.SIGTERM))] == [143, 143]
    assert json.loads((broken / "checkpoint/checkpoint.json").read_text())["progress"]["curves"]["steps"] == 2
    for folder in (broken, unbroken):
        succeed(2, "one_is_signalled", tiny, folder, 0)
    for name in ("model.safetensors", "heads.safetensors"):
        assert same_weights(load_file(broken / name), load_file(unbroken / name))


def test_processes_with_different_data_are_refused(tiny):
    assert all(
        status == 1 and "training data of 'mood'" in output for status, output in run(2, "with_other_data", tiny)
    )


@pytest.mark.parametrize("seed", range(5))
def test_shares_cover_the_batch_with_about_equal_tokens(tiny, seed):
    rng = random.Random(seed)
    count = rng.randint(2, 8)
    batch = encode(workers.plain_model(tiny), three_data([rng.randint(1, 30) for _ in range(3)]))
    items = [item for part in batch.values() for item in part]
    shares = [[item for row in share(rows_of(batch), rank, count) for item in row.values()] for rank in range(count)]
    assert sorted(id(item) for part in shares for item in part) == sorted(map(id, items))
    loads = [sum(item.length for item in part) for part in shares]
    assert max(loads) - min(loads) <= max(item.length for item in items)
