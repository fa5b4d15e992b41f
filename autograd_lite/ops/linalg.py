"""np.linalg."""
