"""Long-term memory: documents, cut into passages, that are found by their words and by their meaning."""
