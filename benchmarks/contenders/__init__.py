"""One module for each library. Its functions turn a workload into a `Trial`, inside a worker."""
