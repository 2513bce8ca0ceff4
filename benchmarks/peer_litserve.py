"""LitServe with batching, on ONNX Runtime's int8: python peer_litserve.py GRAPHS PORT MODELS."""

import sys
from pathlib import Path

import litserve
import peer_graphs


class Classifier(litserve.LitAPI):
    def setup(self, device):
        self.models = [peer_graphs.predictor(Path(sys.argv[1]), "onnx", "int8") for _ in range(int(sys.argv[3]))]

    def decode_request(self, request):
        return request["inputs"]

    def predict(self, texts):
        return list(zip(*(predict(texts).argmax(1).tolist() for predict in self.models), strict=True))


if __name__ == "__main__":
    server = litserve.LitServer(Classifier(max_batch_size=32, batch_timeout=0.002), accelerator="cpu")
    server.run("127.0.0.1", int(sys.argv[2]), log_level="warning", generate_client_file=False)
