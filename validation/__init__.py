"""Long studies and benchmarks. Each module is one command: python -m validation.NAME."""
