using System.Diagnostics;
using System.Reflection;
using System.Text.RegularExpressions;

namespace SharpCheck.Host.Tapping;

internal sealed record Place(string File, int Line, int Column);

/// <summary>Finds where in the program a call comes from.</summary>
internal static partial class Stacks
{
    [ThreadStatic]
    private static Place? onThisThread;
    private static Place onAnyThread = new("", 1, 1);

    /// <summary>The latest place in the program that called out. A library's calls are reported there.</summary>
    public static Place Anchor
    {
        get => onThisThread ?? onAnyThread;
        set
        {
            onThisThread = onAnyThread = value;
            Breadcrumb?.Leave(value.File, value.Line, value.Column);
        }
    }

    public static Breadcrumb? Breadcrumb { get; set; }

    /// <summary>Code that has no source, and so no line, stays at the anchor.</summary>
    public static Place MoveTo(string file, int line, int column) => line > 0 ? Anchor = new(file, line, column) : Anchor;

    public static bool CameThroughProgram(Exception error) =>
        new StackTrace(error).GetFrames().Any(frame => frame.GetMethod() is { } method && Callbacks.IsWoven(method.Module.Assembly))
        || (error is AggregateException several ? several.InnerExceptions.Any(CameThroughProgram) : error.InnerException is { } inner && CameThroughProgram(inner));

    public static List<(string Method, int? Line, string? File)> Capture() =>
    [
        .. from frame in WovenFrames()
           let line = frame.GetFileLineNumber()
           // In the program itself, a frame with no line is a stub that the compiler has made.
           where line > 0 || frame.GetMethod()!.Module.Assembly != Assembly.GetEntryAssembly()
           select (Name(frame.GetMethod()!), line > 0 ? line : (int?)null, frame.GetFileName()),
    ];

    public static void AnchorAtCaller()
    {
        if (WovenFrames().FirstOrDefault(frame => frame.GetFileLineNumber() > 0) is { } caller)
        {
            Anchor = new(caller.GetFileName() ?? "", caller.GetFileLineNumber(), caller.GetFileColumnNumber());
        }
    }

    private static IEnumerable<StackFrame> WovenFrames() =>
        new StackTrace(fNeedFileInfo: true).GetFrames().Where(
            frame => frame.GetMethod() is { } method && Callbacks.IsWoven(method.Module.Assembly) && !method.Name.StartsWith("<tap>"));

    /// <summary>Undoes the compiler's names for lambdas, local functions, iterators and top-level statements.</summary>
    private static string Name(MethodBase method)
    {
        var owner = method.DeclaringType!;
        var name = method.Name == "MoveNext" && owner.Name.StartsWith('<') ? owner.Name : method.Name;
        while (owner.Name.StartsWith('<') && owner.DeclaringType is { } outer)
        {
            owner = outer;
        }
        if (LocalFunction().Match(name) is { Success: true } local)
        {
            return local.Groups[1].Value;
        }
        var written = name.TrimStart('<').Split('>')[0];
        var place = name.Contains("<Main>$") ? "the top level"
            : written == ".ctor" ? $"new {owner.Name.Split('`')[0]}"
            : $"{owner.Name.Split('`')[0]}.{written}";
        return name.Contains(">b__") ? $"a lambda in {place}" : place;
    }

    [GeneratedRegex(@">g__([^|]+)\|")]
    private static partial Regex LocalFunction();
}
