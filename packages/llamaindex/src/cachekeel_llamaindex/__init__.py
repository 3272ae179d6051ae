"""Cachekeel for LlamaIndex."""

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cachekeel_llamaindex needs LlamaIndex. Install the extra: "
        "pip install 'cachekeel[llamaindex]'"
    ) from error

from cachekeel_llamaindex.context.postprocessor import CachePostprocessor
from cachekeel_llamaindex.doors import CacheCallbackHandler, register, stabilize

__all__ = ["CacheCallbackHandler", "CachePostprocessor", "register", "stabilize"]
