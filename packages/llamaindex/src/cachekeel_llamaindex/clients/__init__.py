"""Hands an LLM a stabilized copy of its SDK client."""
