"""The paper's heads. It gives no widths or dropout rates, so those are extrabert's defaults."""

import extrabert as eb
from extrabert.heads import MLP, Linear, Siamese


def linear_tasks(data) -> dict[str, eb.Task]:
    side_by_side = Siamese(["u", "v"], Linear(), pooling="pooler")
    return {
        "sentiment": eb.Classification(data["sentiment"].labels, head=Linear(pooling="pooler")),
        "paraphrase": eb.Classification(data["paraphrase"].labels, head=side_by_side),
        "similarity": eb.Regression(0, 5, raw_loss=True, head=side_by_side),
    }


def richer_tasks(data) -> dict[str, eb.Task]:
    top = MLP(batch_norm=False, output_dropout=0)
    paraphrase = Siamese(["u", "v", "|u-v|", "cosine"], top, projection=256, cosine_range=(-9, 1), pooling="pooler")
    similarity = Siamese(["u", "v", "|u-v|", "|cosine|"], top, projection=256, pooling="pooler")
    return {
        "sentiment": eb.Classification(data["sentiment"].labels, head=MLP(depth=5, pooling="pooler")),
        "paraphrase": eb.Classification(data["paraphrase"].labels, head=paraphrase),
        "similarity": eb.Regression(0, 5, sigmoid=True, raw_loss=True, head=similarity),
    }
