using System.Text;

namespace SharpCheck.Host.Tapping;

/// <summary>Under <c>--against</c>, tells <c>features/ports</c> which tensors the program makes text of, and what it prints.</summary>
public static class Readouts
{
    private static readonly string? Folder = Environment.GetEnvironmentVariable("SHARPCHECK_DRAWS");

    public static void Report(object? tensor, int siteId)
    {
        if (Folder is not null && Tap.IsFollowing)
        {
            Plumbing.After(Plumbing.Before(siteId, [tensor]), null, null);
        }
    }

    internal static void CopyOutput()
    {
        if (Folder is not null)
        {
            var file = new FileStream(Path.Combine(Folder, "printed"), FileMode.Append, FileAccess.Write, FileShare.ReadWrite, bufferSize: 0);
            Console.SetOut(new Copier(Console.Out, file));
        }
    }

    private sealed class Copier(TextWriter console, FileStream copy) : TextWriter
    {
        public override Encoding Encoding => console.Encoding;

        public override void Write(char value) => Write(value.ToString());

        public override void Write(char[] buffer, int index, int count) => Write(new string(buffer, index, count));

        public override void Write(string? value)
        {
            console.Write(value);
            copy.Write(Encoding.UTF8.GetBytes(value ?? ""));
        }

        public override void Flush() => console.Flush();
    }
}
