"""The rules of the ufuncs of `scipy.special`. Imported when one first meets a Tensor."""
