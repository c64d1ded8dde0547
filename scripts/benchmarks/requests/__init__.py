"""Whole requests under a limit: generation, uploads, a chain of models, an asyncio server."""
