"""The HTTP server and its page. See docs/serving.md."""
