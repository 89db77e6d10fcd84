"""The NuGet package has the same one, in Directory.Build.props."""

VERSION = "0.1.0"
