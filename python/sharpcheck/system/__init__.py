"""All that depends on the operating system. It is written for Linux x64."""
