using System.Reflection;

namespace SharpCheck.Carrying;

/// <summary>Stands in for xunit's ITestOutputHelper in the worker, whose output is then given to the real one.</summary>
internal class TestOutput : DispatchProxy
{
    public static bool Is(Type type) => type is { IsInterface: true, Name: "ITestOutputHelper" };

    public static object ToConsole(Type helper) => Create(helper, typeof(TestOutput));

    public static Action<string> Printer(Type helper, object real) =>
        helper.GetMethod("WriteLine", [typeof(string)])!.CreateDelegate<Action<string>>(real);

    protected override object? Invoke(MethodInfo? targetMethod, object?[]? args)
    {
        var text = args switch
        {
            [string format, object?[] values] => string.Format(format, values),
            [var message] => (string?)message,
            _ => throw new NotSupportedException($"{targetMethod?.Name} cannot be used inside Oracle.Compare."),
        };
        Console.Write(targetMethod?.Name == "Write" ? text : text + "\n");
        return null;
    }
}
