"""Benchmarks. docs/performance.md has the results, and the command behind each."""
