"""Runs one program in a child process. .NET cannot be restarted, the device count is fixed at load, and programs crash."""
