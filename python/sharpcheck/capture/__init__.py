"""A program in, events out: builds it, runs it on .NET, and reads and writes traces."""
