"""Answer with a model that `extrabert export` wrote, without torch: python serve_onnx.py FOLDER TASK TEXT [PAIR]."""

import sys

import extrabert as eb

folder, task, *texts = sys.argv[1:]
model = eb.ExportedModel.from_pretrained(folder)
print(model.predict(task, [eb.data.Example(*texts)]))
