"""From a simplified program to native code, by way of passes/, emit/ and runtime/.

`function.py` takes a program through all three, and each uses only those before it.
"""
