using System.Collections.Concurrent;
using System.Runtime.ExceptionServices;
using System.Text.Json;
using System.Text.RegularExpressions;

namespace SharpCheck.Host.Testing;

/// <summary>Writes any framework's messages in the form that xunit v3 has, at once, since the process may crash.</summary>
internal sealed class MessageLog : IDisposable
{
    private const int MostExceptionsKept = 256;
    private readonly StreamWriter file;
    private readonly ConcurrentQueue<Exception> thrown = new();
    private (string? Type, string? Message)? firstFailure;

    public MessageLog(string path)
    {
        file = new(path) { AutoFlush = true };
        AppDomain.CurrentDomain.FirstChanceException += Keep;
    }

    public void Write(Dictionary<string, object?> message) => WriteLine(JsonSerializer.Serialize(message));

    public void WriteLine(string json)
    {
        lock (file)
        {
            file.WriteLine(json);
            using var message = JsonDocument.Parse(json);
            if (firstFailure is null && message.RootElement.TryGetProperty("ExceptionTypes", out var types))
            {
                firstFailure = (types[0].GetString(), message.RootElement.GetProperty("Messages")[0].GetString());
            }
        }
    }

    /// <summary>For a framework that gives only a text. One that names no exception which has been thrown is an assertion's.</summary>
    public void WriteFailure(string kind, string? test, string text, string? stack, string? output)
    {
        var cause = thrown.LastOrDefault(error => IsDescribed(error, text));
        List<Exception> chain = [];
        for (var error = cause; error is not null; error = error.InnerException)
        {
            chain.Add(error);
        }
        Write(new()
        {
            ["$type"] = kind,
            ["TestDisplayName"] = test,
            ["Cause"] = cause is null ? "Assertion" : "Exception",
            ["ExceptionTypes"] = chain.Select(error => error.GetType().FullName).DefaultIfEmpty(),
            ["Messages"] = chain.Select(error => error.Message).DefaultIfEmpty(text),
            ["StackTraces"] = new[] { stack, cause?.StackTrace },
            ["Output"] = output,
        });
    }

    /// <summary>An assertion that expected another exception quotes the one that came in another way, or after its own words.</summary>
    private static bool IsDescribed(Exception error, string text) =>
        Regex.IsMatch(text, $@"\A(?:(?:Test method|\w+ method|Assembly \w+ method|Class \w+ method|Unable to create) [^\n]*?[:.]\s+|\w+ ?: )?{Regex.Escape(error.GetType().FullName!)} ?: ")
        && text.Contains(error.Message.Split('\n')[0].Trim(), StringComparison.Ordinal);

    /// <summary>A framework hands on only the text of an exception. Given the object, the oracle tells what PyTorch did at that call.</summary>
    public void ThrowFirstFailure()
    {
        if (firstFailure is { } failure && thrown.LastOrDefault(error => (error.GetType().FullName, error.Message) == failure) is { } original)
        {
            ExceptionDispatchInfo.Throw(original);
        }
    }

    public void Dispose() => AppDomain.CurrentDomain.FirstChanceException -= Keep;

    private void Keep(object? sender, FirstChanceExceptionEventArgs caught)
    {
        if (firstFailure is null)
        {
            thrown.Enqueue(caught.Exception);
            if (thrown.Count > MostExceptionsKept)
            {
                thrown.TryDequeue(out _);
            }
        }
    }
}
