"""Runs one program in a child process: .NET cannot restart, the device count is fixed at load, and programs crash."""
