"""autograd-lite beside JAX, PyTorch, HIPS autograd and scikit-learn: `python -m benchmarks -h`."""
