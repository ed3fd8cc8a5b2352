"""Settings for the real small models, under which the same request always gets the same reply."""

import os

from tests.support import need_service

# A cached prompt changes the arithmetic, and with it the reply. The penalty ends a small model's loops.
REPEATABLE = {"temperature": 0, "cache_prompt": False, "frequency_penalty": 0.5}


def _address(variable):
    need_service(url := os.environ.get(variable), f"a real model at {variable}")
    return url


def chat_model():
    return {"model": "smol", "base_url": _address("RIGRAY_TEST_CHAT_URL"), "params": REPEATABLE}


def embedding_model():
    return {"model": "minilm", "base_url": _address("RIGRAY_TEST_EMBEDDINGS_URL")}
