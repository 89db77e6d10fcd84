"""Tensors that are disposed too soon or kept too long, and each device's memory. The host keeps the ledger."""
