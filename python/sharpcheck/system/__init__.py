"""The operating system and the devices. It is written for Linux x64."""
