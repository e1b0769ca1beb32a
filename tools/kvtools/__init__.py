"""The demo and the benchmarks, and what they share with the Python tests."""
