"""A service under a memory limit, beside mallocs with none and mallocs behind a semaphore."""
