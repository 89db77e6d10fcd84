using System.Reflection;
using System.Text;
using System.Text.Json;

namespace SharpCheck.Host.Serving;

/// <summary>
/// The host as a process of its own, which keeps Roslyn warm and runs none of the user's code. Each line of input names
/// a class with a static <c>Serve</c> method, and holds its argument. It ends with its input.
/// </summary>
internal static class CompilerProcess
{
    // Roslyn recurses over the syntax.
    public const int StackBytes = 256 << 20;

    public static void Run()
    {
        using var input = new StreamReader(Console.OpenStandardInput(), Encoding.UTF8);
        using var output = new StreamWriter(Console.OpenStandardOutput()) { AutoFlush = true };
        Console.SetOut(Console.Error);
        while (input.ReadLine() is { } line)
        {
            new Thread(() => output.WriteLine(Answer(line)), StackBytes) { IsBackground = true }.Start();
        }
    }

    private static string Answer(string line)
    {
        try
        {
            using var message = JsonDocument.Parse(line);
            var service = typeof(CompilerProcess).Assembly.GetType($"SharpCheck.Host.{message.RootElement.GetProperty("service")}", throwOnError: true)!;
            var serve = service.GetMethod("Serve")!;
            var request = message.RootElement.GetProperty("request").Deserialize(serve.GetParameters()[0].ParameterType, Json.Style);
            return Json.Write(new { Answer = serve.Invoke(null, BindingFlags.DoNotWrapExceptions, null, [request], null) });
        }
        catch (RefusalException refusal)
        {
            return Json.Write(new { Refusal = refusal.Message });
        }
        catch (Exception error)
        {
            return Json.Write(new { Fault = error.ToString() });
        }
    }
}
