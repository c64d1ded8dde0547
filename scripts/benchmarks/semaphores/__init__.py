"""Pretrained services whose only option is the limit, beside tcmalloc behind semaphores."""
