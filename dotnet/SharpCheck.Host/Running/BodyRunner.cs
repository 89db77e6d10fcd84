using System.Reflection;
using System.Runtime.Loader;
using System.Text.Json.Nodes;
using SharpCheck.Carrying;

namespace SharpCheck.Host.Running;

/// <summary>The entry that runs the lambda of an <c>Oracle.Compare</c>, and leaves word of how it ended in a folder.</summary>
internal static class BodyRunner
{
    public static void Run(Assembly program, string request)
    {
        var fields = JsonNode.Parse(request)!;
        var folder = (string)fields["folder"]!;
        Delegate body;
        using (AssemblyLoadContext.EnterContextualReflection(program))
        {
            body = BodyReader.Unpack(Convert.FromBase64String((string)fields["body"]!));
        }
        try
        {
            foreach (var part in body.GetInvocationList())
            {
                (part as Action)?.Invoke();
                (part as Func<Task>)?.Invoke().GetAwaiter().GetResult();
            }
            File.WriteAllText(Path.Combine(folder, $"{Environment.ProcessId}.ended"), "");
        }
        catch (Exception error)
        {
            // Several ranks may throw at once.
            var draft = Path.Combine(folder, $"{Environment.ProcessId}.draft");
            File.WriteAllText(draft, Thrown.Of(error).ToJson().ToJsonString());
            File.Move(draft, Path.Combine(folder, "thrown.json"), overwrite: true);
            throw;
        }
    }
}
