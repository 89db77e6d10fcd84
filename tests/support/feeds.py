"""A NuGet feed and a cache in a temporary folder."""

import zipfile


def feed_in(folder):
    """Returns a function that publishes a package there. Its files are paths, or else their text."""
    (folder / "feed").mkdir()
    (folder / "nuget.config").write_text(
        '<configuration><config><add key="globalPackagesFolder" value="cache" /></config>'
        '<packageSources><clear /><add key="mine" value="feed" /></packageSources></configuration>'
    )

    def publish(name, version, files=(), needs=()):
        listed = "".join(f'<dependency id="{each}" version="1.0.0" />' for each in needs)
        with zipfile.ZipFile(folder / f"feed/{name}.{version}.nupkg", "w") as package:
            package.writestr(
                f"{name}.nuspec",
                f"<package><metadata><id>{name}</id><version>{version}</version><authors>a</authors>"
                f"<description>d</description><dependencies>{listed}</dependencies></metadata></package>",
            )
            for inside, content in dict(files).items():
                package.writestr(inside, content if isinstance(content, str) else content.read_bytes())

    return publish
