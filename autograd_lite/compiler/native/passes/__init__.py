"""From a program to a plan: kernels that are in order and have their memory.

decompose/, mark_zeros   program -> program
fuse                     program -> kernels, with the help of grouping and layouts
fuse_scatters            kernels -> kernels
schedule                 kernels -> stages
plan_memory              stages -> plan
"""
