using System.Reflection;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Running;

/// <summary>What the program would learn of its process if it had been started by itself. Woven code asks here.</summary>
public static class ProgramSurroundings
{
    private static readonly Dictionary<Assembly, string> Originals = [];
    private static string[] commandLine = [];
    private static string wovenFolder = "";

    /// <summary>NUnit's copy lies among the woven assemblies too.</summary>
    public static string Location(Assembly assembly) => Originals.GetValueOrDefault(assembly)
        ?? (Path.GetDirectoryName(assembly.Location) == wovenFolder ? Path.Combine(AppContext.BaseDirectory, Path.GetFileName(assembly.Location)) : assembly.Location);

    public static string CodeBase(Assembly assembly) => $"file:///{Location(assembly).Replace('\\', '/').TrimStart('/')}";

    public static string[] GetCommandLineArgs() => [.. commandLine];

    internal static void Set(AppFiles? app, IReadOnlyList<Assembly> woven, string[] arguments)
    {
        commandLine = [app?.Assembly ?? woven[0].Location, .. arguments];
        if (app is null)
        {
            return;
        }
        foreach (var assembly in woven)
        {
            if (app.Managed.TryGetValue(assembly.GetName().Name!, out var original))
            {
                Originals[assembly] = original;
            }
        }
        Originals[woven[0]] = app.Assembly;
        wovenFolder = Path.GetDirectoryName(woven[0].Location)!;
        foreach (var (name, value) in app.Settings)
        {
            AppContext.SetData(name, value);
        }
        AppContext.SetData("APP_CONTEXT_BASE_DIRECTORY", Path.GetDirectoryName(app.Assembly) + Path.DirectorySeparatorChar);
    }
}
