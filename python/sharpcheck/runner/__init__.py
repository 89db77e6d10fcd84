"""Takes one program from its start to its verdict."""
