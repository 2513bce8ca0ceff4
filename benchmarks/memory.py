"""Peak memory of `fit` with the default settings: over a long run, or for BERT-base on long reviews."""

import argparse
import tempfile

from common import SMALL, data_folder, hardware, paper_data, paper_tasks, peak_memory, random_bert_base

import extrabert as eb


class PrintPeak(eb.Callback):
    def __init__(self, every: int):
        self.every = every

    def on_step(self, step, progress):
        if step % self.every == 0:
            print(f"  peak in the {self.every} steps up to {step}: {peak_memory():.3f} GB", flush=True)
            peak_memory(reset=True)


def long_run():
    data = paper_data()
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(SMALL), paper_tasks(data))
    print(f"The small encoder under PCGrad. {hardware(model.encoder)}")
    trainer = eb.MultiTaskTrainer(model, eb.PCGrad(main="sentiment"), callbacks=[PrintPeak(400)], progress=False)
    trainer.fit({name: splits.train for name, splits in data.items()}, max_steps=2000)


def long_texts():
    reviews = eb.data.cfimdb(data_folder() / "cs224n")
    model = eb.MultiTaskModel(random_bert_base(), {"reviews": eb.Classification(reviews.labels)})
    # The worst case: CFIMDB's reviews, each repeated until it fills all 512 tokens.
    full = [eb.data.Example(example.text * 30, label=example.label) for example in reviews.train[:32]]
    print(f"BERT-base on CFIMDB, with dev scoring and checkpoints. {hardware(model.encoder)}")
    for name, examples, steps in [("as they are", reviews.train, 6), ("all at 512 tokens", full, 2)]:
        peak_memory(reset=True)
        with tempfile.TemporaryDirectory() as checkpoint:
            trainer = eb.MultiTaskTrainer(model, evaluate_every=steps // 2, progress=False)
            trainer.fit({"reviews": eb.data.Splits(examples, reviews.dev[:8])}, max_steps=steps, checkpoint=checkpoint)
        print(f"  {steps} steps, {name}: {peak_memory():.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["long-run", "long-texts"])
    long_run() if parser.parse_args().case == "long-run" else long_texts()
