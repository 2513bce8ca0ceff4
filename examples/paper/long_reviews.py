"""Our recipe for CFIMDB, whose reviews fill the encoder's 512 tokens."""

import argparse

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="the CS224N files")
parser.add_argument("--encoder", default="FacebookAI/roberta-base")
parser.add_argument("--frozen-layers", type=int, default=4)
options = parser.parse_args()

reviews = eb.data.cfimdb(options.folder)
print(
    eb.train(
        {"reviews": reviews},
        options.encoder,
        epochs=1,
        probe=False,
        tasks={"reviews": {"max_windows": 1}},
        batch_size=8,
        frozen_layers=options.frozen_layers,
    ).report
)
