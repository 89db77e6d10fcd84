using System.Globalization;
using System.IO.Compression;
using System.IO.Hashing;
using System.Text.Json;
using System.Text.Json.Serialization;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Recording;

/// <summary>Gathers events and blobs in a hidden folder beside the trace, and then makes the file that docs/reference/trace-format.md describes.</summary>
internal sealed class TraceFile : IDisposable
{
    private const int ShardBytes = 4 << 20, ShardBlobs = 4096;
    private readonly string path, folder;
    private readonly FileStream events, blobs;
    private readonly List<long> starts = [0];
    private readonly Dictionary<UInt128, int> numbers = [];
    private readonly byte[] buffer = new byte[1 << 20];
    private readonly JsonSerializerOptions style;

    public TraceFile(string given, PathShortener paths)
    {
        path = Path.GetFullPath(given);
        path = (File.Exists(path) ? File.ResolveLinkTarget(path, returnFinalTarget: true)?.FullName : null) ?? path;
        var parent = Path.GetDirectoryName(path);
        if (!Directory.Exists(parent))
        {
            throw new RefusalException($"--trace: the folder of {given} does not exist. Choose another place.");
        }
        RequireReplaceable();
        folder = Directory.CreateDirectory(Path.Combine(parent, $".sharpcheck-record-{Path.GetRandomFileName()}")).FullName;
        (events, blobs) = (Spool("events"), Spool("blobs"));
        style = new() { Converters = { new Reals(), new Texts(paths) }, MaxDepth = 1024 };
    }

    public bool HasEarlier => File.Exists(path) && new FileInfo(path).Length > 0;

    public void Add(Fields happened)
    {
        events.Write([.. JsonSerializer.SerializeToUtf8Bytes(happened, style), (byte)'\n']);
    }

    public int Store(byte[] content) => Store(new MemoryStream(content), content.Length);

    /// <summary>The number of the blob that holds the stream's next bytes. Equal ones are stored once.</summary>
    public int Store(Stream source, long length)
    {
        XxHash128 hash = new();
        blobs.Position = starts[^1];
        Copy(source, blobs, length, hash);
        if (numbers.TryAdd(hash.GetCurrentHashAsUInt128(), starts.Count - 1))
        {
            starts.Add(blobs.Position);
        }
        return numbers[hash.GetCurrentHashAsUInt128()];
    }

    public byte[] Blob(int number)
    {
        var content = new byte[starts[number + 1] - starts[number]];
        blobs.Position = starts[number];
        blobs.ReadExactly(content);
        return content;
    }

    /// <summary>Returns the file's size. Until it is whole, an earlier trace stays as it is.</summary>
    public long Save(Fields manifest)
    {
        var unfinished = Path.Combine(folder, "trace");
        using (var archive = ZipFile.Open(unfinished, ZipArchiveMode.Create))
        {
            Write("trace.json", CompressionLevel.Fastest, member => JsonSerializer.Serialize(member, manifest, style));
            events.Position = 0;
            Write("events.jsonl", CompressionLevel.Fastest, events.CopyTo);
            for (int first = 0, end = 1; end < starts.Count; first = end++)
            {
                while (end + 1 < starts.Count && end - first < ShardBlobs && starts[end + 1] - starts[first] <= ShardBytes)
                {
                    end++;
                }
                Write($"data/{first}.safetensors", CompressionLevel.NoCompression, member => WriteShard(member, first, end));
            }

            void Write(string name, CompressionLevel level, Action<Stream> write)
            {
                using var member = archive.CreateEntry(name, level).Open();
                write(member);
            }
        }
        RequireReplaceable();
        File.Move(unfinished, path, overwrite: true);
        return new FileInfo(path).Length;
    }

    public void Dispose()
    {
        events.Dispose();
        blobs.Dispose();
        Directory.Delete(folder, recursive: true);
    }

    private FileStream Spool(string name) => new(Path.Combine(folder, name), FileMode.CreateNew, FileAccess.ReadWrite, FileShare.None, bufferSize: 0);

    /// <summary><c>--trace a.cs b.cs</c> must not cost a program.</summary>
    private void RequireReplaceable()
    {
        // The manifest's name follows the 30 bytes of ZIP's first header.
        var start = new byte[40];
        using var earlier = HasEarlier ? File.OpenRead(path) : null;
        earlier?.ReadAtLeast(start, start.Length, throwOnEndOfStream: false);
        if (Directory.Exists(path) || (earlier is not null && !(start.StartsWith("PK"u8) && start.EndsWith("trace.json"u8))))
        {
            throw new RefusalException($"--trace: {path} exists, and is not a trace. Name another file, or remove it.");
        }
    }

    private void WriteShard(Stream member, int first, int end)
    {
        var header = JsonSerializer.SerializeToUtf8Bytes(Enumerable.Range(first, end - first).ToDictionary(
            number => number,
            number => new { dtype = "U8", shape = new[] { starts[number + 1] - starts[number] }, data_offsets = new[] { starts[number] - starts[first], starts[number + 1] - starts[first] } }));
        member.Write([.. BitConverter.GetBytes((long)header.Length), .. header]);
        blobs.Position = starts[first];
        Copy(blobs, member, starts[end] - starts[first]);
    }

    private void Copy(Stream source, Stream target, long length, XxHash128? hash = null)
    {
        for (; length > 0; length -= buffer.Length)
        {
            var piece = buffer.AsSpan(0, (int)Math.Min(length, buffer.Length));
            source.ReadExactly(piece);
            hash?.Append(piece);
            target.Write(piece);
        }
    }

    /// <summary>A real number always has a point or an exponent, and one that JSON lacks is an object.</summary>
    private sealed class Reals : JsonConverter<double>
    {
        public override double Read(ref Utf8JsonReader reader, Type type, JsonSerializerOptions options) => reader.GetDouble();

        public override void Write(Utf8JsonWriter writer, double value, JsonSerializerOptions options)
        {
            var text = value.ToString(CultureInfo.InvariantCulture);
            writer.WriteRawValue(
                double.IsFinite(value) ? text.ContainsAny('.', 'E') ? text : text + ".0"
                : $$"""{"$":"real","value":"{{(double.IsNaN(value) ? "nan" : value > 0 ? "inf" : "-inf")}}"}""");
        }
    }

    private sealed class Texts(PathShortener paths) : JsonConverter<string>
    {
        public override string? Read(ref Utf8JsonReader reader, Type type, JsonSerializerOptions options) => reader.GetString();

        public override void Write(Utf8JsonWriter writer, string value, JsonSerializerOptions options) => writer.WriteStringValue(paths.Within(value));
    }
}
