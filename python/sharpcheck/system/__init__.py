"""The operating system and the devices. All that differs between Linux, Windows and macOS is here."""
