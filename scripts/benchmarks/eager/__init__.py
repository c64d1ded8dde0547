"""Eager Python programs: with enable, unmodified under exec, and on two mallocs."""
