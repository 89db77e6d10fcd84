using System.Collections.Concurrent;
using System.Runtime.ExceptionServices;
using System.Text.Json;

namespace SharpCheck.Host.Testing;

/// <summary>Writes xunit's messages in the form of its third version, at once, since the process may crash.</summary>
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

    /// <summary>xunit hands on only the text of an exception. Given the object, the oracle tells what PyTorch did at that call.</summary>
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
