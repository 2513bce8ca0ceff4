"""Plot texts from several files as clusters, and the few dimensions that dominate before standardising."""

import argparse
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+", type=Path, help="one for each domain")
parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
parser.add_argument("--layer", type=int, default=-2)
parser.add_argument("--texts", type=int, default=100, help="from each file")
parser.add_argument("--out", default="domains.png")
options = parser.parse_args()

texts, domains = [], []
for path in options.files:
    examples = list(eb.data.read(path, label=False))
    sample = random.Random(0).sample(examples, min(options.texts, len(examples)))
    texts += [example.text for example in sample]
    domains += [f"{path.parent.name}/{path.name}"] * len(sample)

encoder = eb.BertEncoder.from_pretrained(options.encoder, max_length=64).fit_standardiser(texts, layer=options.layer)
figure, columns = plt.subplots(2, 2, figsize=(11, 8), height_ratios=[2, 1], layout="constrained")
for standardised, (clusters, dimensions) in zip([False, True], columns.T, strict=True):
    title = "Standardised" if standardised else "Raw"
    vectors = encoder.embed(texts, layer=options.layer, standardised=standardised)
    centred = vectors - vectors.mean(0)
    points = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
    for domain in dict.fromkeys(domains):
        clusters.scatter(*points[np.equal(domains, domain)].T, s=12, label=domain)
    clusters.set(title=f"{title} vectors", xlabel="First principal component", ylabel="Second principal component")

    shares = 100 * np.square(vectors).sum(0) / np.square(vectors).sum()
    dimensions.plot(shares, linewidth=1)
    dimensions.set(xlabel="Dimension", ylabel="Share of the squared length (%)")
    dimensions.sharey(columns[1, 0])
    print(f"{title}: the three largest of {len(shares)} dimensions hold {np.sort(shares)[-3:].sum():.1f}%.")
columns[0, 0].legend()
figure.savefig(options.out)
