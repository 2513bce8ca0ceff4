"""Time and peak memory of a whole process that loads a model and answers a file, at several sizes. Linux only."""

import argparse
import tempfile
from pathlib import Path

from common import SMALL, data_folder
from reading import measure, write_table

import extrabert as eb

PROGRAMS = {
    "Python": """import extrabert as eb
eb.MultiTaskModel.from_pretrained(sys.argv[1]).predict("intent", eb.data.read(sys.argv[2], label=False))""",
    "command line": "from extrabert.cli import main; main(['predict', *sys.argv[1:]])",
}
PEER = """from transformers import AutoModel, AutoTokenizer
AutoModel.from_pretrained(sys.argv[1])(**AutoTokenizer.from_pretrained(sys.argv[1])("A text.", return_tensors="pt"))"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="*", type=int, default=[1, 1000, 10_000, 100_000])
parser.add_argument("--encoder", default=SMALL)
parser.add_argument("--long", action="store_true", help="CFIMDB's reviews instead of Banking77's questions")
options = parser.parse_args()

data = data_folder()
examples = eb.data.cfimdb(data / "cs224n").train if options.long else eb.data.read(data / "banking77/train.csv")
with tempfile.TemporaryDirectory() as folder:
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(options.encoder), {"intent": eb.Classification(range(77))})
    model.save_pretrained(folder)
    print("transformers, one text:", measure(PEER, folder))
    for rows in options.rows:
        table = write_table(Path(folder) / "texts.csv", examples, rows)
        for name, program in PROGRAMS.items():
            print(f"{name}, {rows:,} texts:", measure(program, folder, table), flush=True)
