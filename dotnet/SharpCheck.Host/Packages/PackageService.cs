using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;

namespace SharpCheck.Host.Packages;

/// <param name="Version">A version, or a range in NuGet's notation. Null is the newest.</param>
internal sealed record Wanted(string Id, string? Version);

/// <param name="Skipped">A pattern for the dependencies that no feed is asked about.</param>
/// <param name="Directory">Where the search for nuget.config starts.</param>
/// <param name="Folder">An empty one, for the assemblies and their native libraries.</param>
internal sealed record PackageRequest(Wanted[] Wanted, string Skipped, string Runtime, string Sdk, string Directory, string Folder);

internal sealed record PackageAnswer(List<string> Assemblies);

/// <summary>Unpacks NuGet packages with the SDK's own client. Nothing in them is run, unlike in a build.</summary>
internal static class PackageService
{
    private static string? sdk;

    public static PackageAnswer Serve(PackageRequest request)
    {
        UseClientOf(request.Sdk);
        return Unpack(request);
    }

    public static void UseClientOf(string folder)
    {
        if (Interlocked.Exchange(ref sdk, folder) is null)
        {
            AssemblyLoadContext.Default.Resolving += FromSdk;
        }
    }

    // Compiling this method loads NuGet's assemblies, so that must wait until they can be found.
    [MethodImpl(MethodImplOptions.NoInlining)]
    private static PackageAnswer Unpack(PackageRequest request) => new(new Unpacker(request).UnpackAll().GetAwaiter().GetResult());

    private static Assembly? FromSdk(AssemblyLoadContext context, AssemblyName name) =>
        Path.Combine(sdk!, name.Name + ".dll") is var path && File.Exists(path) ? context.LoadFromAssemblyPath(path) : null;
}
