"""Do the defaults hold on data that they were not chosen on? Set them against a plain sum, and each task alone."""

import argparse
from pathlib import Path

import extrabert as eb
from extrabert.data import Splits, read

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds banking77/ and glue/")
parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--out", help="a folder for the plots; a stopped run resumes from it")
options = parser.parse_args()

data = {name: eb.data.glue(name, options.folder / "glue") for name in ("cola", "mrpc", "rte")}
data["banking77"] = Splits(*(read(options.folder / f"banking77/{part}.csv") for part in ("train", "test")))
strategies = {"plain": eb.Sum(size_exponent=1, balance=0), "defaults": eb.Sum()}
print(eb.compare(data, options.encoder, strategies=strategies, probe=False, out=options.out, resume=bool(options.out)))
