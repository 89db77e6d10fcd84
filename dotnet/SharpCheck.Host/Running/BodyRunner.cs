using System.Reflection;
using System.Runtime.Loader;
using System.Text.Json.Nodes;
using SharpCheck.Carrying;

namespace SharpCheck.Host.Running;

/// <summary>The entry that runs the lambda of an <c>Oracle.Compare</c>, and leaves its exception in a file for the test.</summary>
internal static class BodyRunner
{
    public static void Run(Assembly program, string request)
    {
        var fields = JsonNode.Parse(request)!;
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
        }
        catch (Exception error)
        {
            // Several ranks may throw at once.
            var path = (string)fields["thrown"]!;
            var draft = $"{path}.{Environment.ProcessId}";
            File.WriteAllText(draft, Thrown.Of(error).ToJson().ToJsonString());
            File.Move(draft, path, overwrite: true);
            throw;
        }
    }
}
