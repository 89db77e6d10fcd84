using System.Xml;
using Microsoft.VisualStudio.SolutionPersistence.Model;
using Microsoft.VisualStudio.SolutionPersistence.Serializer;
using SharpCheck.Host.Serving;

namespace SharpCheck.Host.Assemblies;

/// <param name="Path">Relative to the solution.</param>
/// <param name="IsBuilt">In the configuration that <c>dotnet build</c> takes.</param>
internal sealed record SolutionProject(string Path, bool IsBuilt);

/// <summary>Lists the projects of a .sln or a .slnx.</summary>
internal static class SolutionReader
{
    public static List<SolutionProject> Serve(string path)
    {
        try
        {
            var serializer = SolutionSerializers.GetSerializerByMoniker(path) ?? throw new RefusalException("it is not a .sln or a .slnx.");
            var solution = serializer.OpenAsync(path, default).GetAwaiter().GetResult();
            var (configuration, platform) = (Preferred(solution.BuildTypes, "Debug"), Preferred(solution.Platforms, "Any CPU"));
            return [.. solution.SolutionProjects.Select(project => new SolutionProject(project.FilePath, project.GetProjectConfiguration(configuration, platform).Build))];
        }
        catch (SolutionException error)
        {
            throw new RefusalException(error.Line is { } line ? $"line {line}: {error.Message}" : error.Message);
        }
        catch (Exception error) when (error is XmlException or IOException or UnauthorizedAccessException or ArgumentException)
        {
            throw new RefusalException(error.Message);
        }
    }

    private static string Preferred(IReadOnlyList<string> names, string usual) => names.Count == 0 || names.Contains(usual) ? usual : names[0];
}
