"""Models at OpenAI-compatible endpoints. Only `endpoint` imports `openai`, and only when a model is first used."""
