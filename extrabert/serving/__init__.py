"""Export, the engines that run an exported model, and the HTTP server."""
