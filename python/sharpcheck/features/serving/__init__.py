"""The Python side of the NuGet package's `Oracle`."""
