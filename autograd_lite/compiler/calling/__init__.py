"""Calling a jitted function: the cache, the policy, arguments and results."""
