using System.Diagnostics;
using Microsoft.Win32.SafeHandles;

namespace SharpCheck.Host.Separate;

/// <summary>The pipes to the checker, which answers each message with one byte. Without the checker, this process ends.</summary>
internal sealed unsafe class Connection
{
    private const int LargestWrite = 1 << 30;
    private readonly BufferedStream messages;
    private readonly FileStream answers;
    private readonly SharedFile window;

    /// <param name="lifeline">Nothing is written to it. It closes when the checker ends, even while the program makes no calls.</param>
    /// <param name="window">Takes the blobs of a message that fit, since a pipe is several times slower.</param>
    public Connection(long messages, long answers, long lifeline, SharedFile window)
    {
        this.window = window;
        (this.messages, this.answers) = (new(Open(messages, FileAccess.Write), 1 << 16), Open(answers, FileAccess.Read));
        var watched = Open(lifeline, FileAccess.Read);
        new Thread(() => Answer(watched)) { IsBackground = true }.Start();
    }

    /// <summary>Each part goes with its length. The heading lists the blobs, and those that are not in the window follow bare.</summary>
    public int Send(Packer heading, Packer? content = null, List<(long Id, nint Start, long Length)>? blobs = null)
    {
        lock (messages)
        {
            try
            {
                var body = content is null ? [] : content.Written;
                var lengths = stackalloc int[] { heading.Written.Length, body.Length };
                List<(nint Start, long Length)> piped = [];
                var used = 0L;
                foreach (var (_, start, length) in blobs ?? [])
                {
                    if (used + length > window.Length)
                    {
                        piped.Add((start, length));
                        continue;
                    }
                    Buffer.MemoryCopy((void*)start, (byte*)window.Start + used, length, length);
                    used += length;
                }
                messages.Write(new(lengths, 2 * sizeof(int)));
                messages.Write(heading.Written);
                messages.Write(body);
                foreach (var (start, length) in piped)
                {
                    for (long at = 0; at < length; at += LargestWrite)
                    {
                        messages.Write(new((byte*)start + at, (int)Math.Min(LargestWrite, length - at)));
                    }
                }
                messages.Flush();
            }
            catch (IOException)
            {
                // The checker has gone, which the answer shows too.
            }
            return Answer(answers);
        }
    }

    /// <summary>What is not an event: how the run begins, or how it ends.</summary>
    public void Tell(string kind, params string[] details)
    {
        Packer heading = new();
        heading.List(1 + details.Length);
        foreach (var text in details.Prepend(kind))
        {
            heading.Text(text);
        }
        Send(heading);
    }

    private static FileStream Open(long handle, FileAccess access) => new(new SafeFileHandle((nint)handle, ownsHandle: true), access, bufferSize: 0);

    private static int Answer(FileStream pipe)
    {
        var answer = pipe.ReadByte();
        if (answer < 0)
        {
            Process.GetCurrentProcess().Kill();
        }
        return answer;
    }
}
