using System.Security.Cryptography;
using NuGet.Common;
using NuGet.Configuration;
using NuGet.Packaging;
using NuGet.Packaging.Core;
using NuGet.Packaging.Signing;
using NuGet.Protocol;
using NuGet.Protocol.Core.Types;
using NuGet.Versioning;
using SharpCheck.Host.Serving;

namespace SharpCheck.Host.Packages;

/// <summary>The user's NuGet sources, behind NuGet's own cache. A cached package counts only if it still has its hash.</summary>
internal sealed class Feeds : IDisposable
{
    private static readonly TimeSpan Patience = TimeSpan.FromSeconds(240);

    private readonly ISettings settings;
    private readonly VersionFolderPathResolver cache;
    private readonly List<SourceRepository> sources;
    // NuGet's cache of HTTP answers is not checked by any hash, and may be read-only.
    private readonly SourceCacheContext context = new() { NoCache = true, DirectDownload = true };
    private readonly CancellationTokenSource deadline = new(Patience);

    public Feeds(string directory)
    {
        settings = Settings.LoadDefaultSettings(directory);
        cache = new(SettingsUtility.GetGlobalPackagesFolder(settings));
        sources = [.. SettingsUtility.GetEnabledSources(settings).Select(source => Repository.Factory.GetCoreV3(source))];
    }

    public string Names => string.Join(", ", sources.Select(source => source.PackageSource.Name));

    public static bool IsFailure(Exception error) =>
        error is NuGetProtocolException or NuGetConfigurationException or PackagingException or IOException or InvalidDataException
        or HttpRequestException or OperationCanceledException or TimeoutException or UnauthorizedAccessException or System.Xml.XmlException;

    public static RefusalException Refusal(string package, Exception error) =>
        new($"{package} could not be fetched: {error.Message.TrimEnd('.')}. Check the network, and nuget.config.");

    /// <summary>Null unless the cache has it unpacked. NuGet writes the metadata last.</summary>
    public string? FolderOf(string id, NuGetVersion version) =>
        File.Exists(cache.GetNupkgMetadataPath(id, version)) ? cache.GetInstallPath(id, version) : null;

    /// <summary>Null if no source has it.</summary>
    public async Task<PackageArchiveReader?> Open(string id, VersionRange range)
    {
        if (range is { IsFloating: false, IsMinInclusive: true } && Cached(id, range.MinVersion) is { } exact)
        {
            return exact;
        }
        Dictionary<NuGetVersion, (FindPackageByIdResource Finder, string Address)> offers = [];
        FatalProtocolException? failure = null;
        var mapping = PackageSourceMapping.GetPackageSourceMapping(settings);
        foreach (var source in sources.Where(source =>
            !mapping.IsEnabled || mapping.GetConfiguredPackageSources(id).Contains(source.PackageSource.Name)))
        {
            try
            {
                var finder = await source.GetResourceAsync<FindPackageByIdResource>(deadline.Token)
                    ?? throw new FatalProtocolException($"{source.PackageSource.Name} offers no packages");
                foreach (var version in await finder.GetAllVersionsAsync(id, context, NullLogger.Instance, deadline.Token))
                {
                    offers.TryAdd(version, (finder, source.PackageSource.Source));
                }
            }
            catch (FatalProtocolException error)
            {
                failure = error;
            }
        }
        if (range.FindBestMatch(offers.Keys) is { } best)
        {
            return Cached(id, best) ?? await Download(new(id, best), offers[best].Finder, offers[best].Address);
        }
        return failure is null ? null : (range.FindBestMatch(CachedVersions(id)) is { } known ? Cached(id, known) : null) ?? throw failure;
    }

    public void Dispose()
    {
        context.Dispose();
        deadline.Dispose();
    }

    private IEnumerable<NuGetVersion> CachedVersions(string id) => Directory.Exists(cache.GetVersionListPath(id))
        ? Directory.GetDirectories(cache.GetVersionListPath(id))
        .Select(folder => NuGetVersion.TryParse(Path.GetFileName(folder), out var version) ? version : null).OfType<NuGetVersion>()
        : [];

    private PackageArchiveReader? Cached(string id, NuGetVersion version)
    {
        try
        {
            var content = File.ReadAllBytes(cache.GetPackageFilePath(id, version));
            return Convert.ToBase64String(SHA512.HashData(content)) == File.ReadAllText(cache.GetHashPath(id, version)).Trim()
                ? new(new MemoryStream(content)) : null;
        }
        catch (Exception error) when (error is IOException or UnauthorizedAccessException or InvalidDataException)
        {
            return null;
        }
    }

    private async Task<PackageArchiveReader?> Download(PackageIdentity package, FindPackageByIdResource finder, string address)
    {
        var content = new MemoryStream();
        if (!await finder.CopyNupkgToStreamAsync(package.Id, package.Version, content, context, NullLogger.Instance, deadline.Token))
        {
            return null;
        }
        try
        {
            // It takes NuGet's lock, so a restore or another sharpcheck may add the same package at the same time.
            using var added = await GlobalPackagesFolderUtility.AddPackageAsync(
                address, package, new MemoryStream(content.ToArray()), cache.RootPath, Guid.Empty,
                ClientPolicyContext.GetClientPolicy(settings, NullLogger.Instance), NullLogger.Instance, deadline.Token);
        }
        catch (Exception error) when (error is IOException or UnauthorizedAccessException or InvalidDataException)
        {
            // A cache that is read-only or damaged only costs another download.
        }
        content.Position = 0;
        return new(content);
    }
}
