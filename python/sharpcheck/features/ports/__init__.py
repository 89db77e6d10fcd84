"""Compares a port with its Python original. Importing this package does not import torch. See docs/porting.md."""
