"""The parts of scripts/benchmark. Each is a function that takes a Bench and prints its tables."""
