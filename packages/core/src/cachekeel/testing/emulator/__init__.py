"""A local provider: `wire` reads a request into blocks, `rules` plan them, `cache` bills them.

It shares no parsing with the rest of Cachekeel, because it is the independent check on it.
"""
