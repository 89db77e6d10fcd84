using System.Text.RegularExpressions;
using NuGet.Frameworks;
using NuGet.Packaging;
using NuGet.Packaging.Core;
using NuGet.Versioning;
using SharpCheck.Host.Serving;

namespace SharpCheck.Host.Packages;

/// <summary>
/// Walks the dependencies itself, since a restore downloads every one of them, and a libtorch is up to gigabytes.
/// As in a restore, the nearest mention of a package decides its version.
/// </summary>
internal sealed partial class Unpacker(PackageRequest request)
{
    private static readonly string FrameworkFolder = Path.GetDirectoryName(typeof(object).Assembly.Location)!;

    private readonly NuGetFramework framework = NuGetFramework.Parse($"net{Environment.Version.Major}.0");
    private readonly List<string> assemblies = [];

    public async Task<List<string>> UnpackAll()
    {
        HashSet<string> seen = new(StringComparer.OrdinalIgnoreCase);
        var level = request.Wanted.Select(each => (each.Id, Range: RangeOf(each), Root: each.Id)).ToList();
        var current = level[0];
        try
        {
            using var feeds = new Feeds(request.Directory);
            while (level.Count > 0)
            {
                var mentions = level.OrderByDescending(each => each.Range.MinVersion).Where(each => seen.Add(each.Id)).ToList();
                level = [];
                foreach (var mention in mentions)
                {
                    current = mention;
                    using var package = await feeds.Open(mention.Id, mention.Range) ?? throw new RefusalException(
                        $"the package {Describe(mention)} is in none of NuGet's sources ({feeds.Names}). Check its name and its version.");
                    Extract(package);
                    level.AddRange(DependenciesOf(package).Select(each => (each.Id, each.VersionRange, mention.Root)));
                }
            }
        }
        catch (Exception error) when (Feeds.IsFailure(error))
        {
            throw Feeds.Refusal($"the package {Describe(current)}", error);
        }
        return assemblies;
    }

    private static string Describe((string Id, VersionRange Range, string Root) mention) =>
        mention.Id + (mention.Range.IsFloating ? "" : $" {mention.Range.ToShortString().Trim('[', ']')}") + (mention.Root == mention.Id ? ""
            : $", which {mention.Root} needs,");

    private static VersionRange RangeOf(Wanted wanted) => VersionRange.TryParse(wanted.Version ?? "*", allowFloating: true, out var range)
        ? range
        : throw new RefusalException($"the package {wanted.Id} is asked for in the version {wanted.Version}, which is not one. Write it as 1.2.3.");

    private IEnumerable<PackageDependency> DependenciesOf(PackageArchiveReader package) =>
        from dependency in NuGetFrameworkUtility.GetNearest(package.GetPackageDependencies(), framework)?.Packages ?? []
        where !Regex.IsMatch(dependency.Id, request.Skipped, RegexOptions.IgnoreCase)
            && !PartOfDotnet().IsMatch(dependency.Id) && !File.Exists(Path.Combine(FrameworkFolder, dependency.Id + ".dll"))
        select dependency;

    private void Extract(PackageArchiveReader package)
    {
        var files = package.GetFiles().Select(file => (File: file, Parts: file.Split('/'))).ToList();
        var platforms = new[] { request.Runtime, request.Runtime.Split('-')[0], "unix" };
        var managed = platforms.Select(platform => $"runtimes/{platform}/lib/").Append("lib/")
            .Select(root => NuGetFrameworkUtility.GetNearest(
                files.Where(each => each.File.StartsWith(root, StringComparison.OrdinalIgnoreCase) && each.Parts.Length == root.Count('/') + 2)
                    .GroupBy(each => each.Parts[^2]),
                framework,
                group => NuGetFramework.ParseFolder(group.Key)))
            .FirstOrDefault(group => group is not null)?.Where(each => each.File.EndsWith(".dll", StringComparison.OrdinalIgnoreCase)).ToList() ?? [];
        var native = files.Where(each =>
            each.Parts is ["runtimes", var platform, "native", var name] && platforms.Contains(platform) && !LibtorchFile().IsMatch(name));
        foreach (var each in managed.Concat(native))
        {
            var name = Path.GetFileName(each.Parts[^1]);
            var target = Path.Combine(request.Folder, name);
            if (!File.Exists(target) && !File.Exists(Path.Combine(FrameworkFolder, name)))
            {
                using var content = package.GetStream(each.File);
                using var copy = File.Create(target);
                content.CopyTo(copy);
                assemblies.AddRange(managed.Contains(each) ? [target] : []);
            }
        }
    }

    [GeneratedRegex(@"^(NETStandard\.Library|Microsoft\.NETCore\.|runtime\.)", RegexOptions.IgnoreCase)]
    private static partial Regex PartOfDotnet();

    [GeneratedRegex(@"^(lib)?(torch|c10)(_\w+)?\.")]
    private static partial Regex LibtorchFile();
}
