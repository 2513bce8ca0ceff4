"""The HTTP server, on FastAPI and uvicorn. It imports no torch."""
