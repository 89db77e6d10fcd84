using System.Runtime.CompilerServices;
using NuGet.Versioning;
using SharpCheck.Host.Serving;

namespace SharpCheck.Host.Packages;

/// <param name="Fetch">Whether to ask the sources, if the cache lacks it.</param>
internal sealed record InstallRequest(string Id, string Version, bool Fetch, string Sdk, string Directory);

/// <summary>Finds one package in NuGet's cache, or puts it there. It is for those that are too large to unpack in every run.</summary>
internal static class PackageInstaller
{
    /// <summary>Its folder. Null if it is not there, and was not to be fetched.</summary>
    public static string? Serve(InstallRequest request)
    {
        PackageService.UseClientOf(request.Sdk);
        return Install(request);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static string? Install(InstallRequest request)
    {
        var (version, name) = (NuGetVersion.Parse(request.Version), $"the package {request.Id} {request.Version}");
        try
        {
            using var feeds = new Feeds(request.Directory);
            if (feeds.FolderOf(request.Id, version) is null && request.Fetch)
            {
                using var package = feeds.Open(request.Id, new(version, true, version, true)).GetAwaiter().GetResult()
                    ?? throw new RefusalException($"{name} is in none of NuGet's sources ({feeds.Names}). Add one that has it to nuget.config.");
                return feeds.FolderOf(request.Id, version)
                    ?? throw new RefusalException($"{name} could not be put in NuGet's cache. Point NUGET_PACKAGES at a folder with free space.");
            }
            return feeds.FolderOf(request.Id, version);
        }
        catch (Exception error) when (Feeds.IsFailure(error))
        {
            throw Feeds.Refusal(name, error);
        }
    }
}
