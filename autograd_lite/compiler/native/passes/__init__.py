"""From a program to kernels that are scheduled and have their memory."""
