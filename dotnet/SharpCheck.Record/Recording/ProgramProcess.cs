using System.Diagnostics;
using System.IO.MemoryMappedFiles;
using System.IO.Pipes;
using SharpCheck.Host;
using SharpCheck.Host.Lifetimes;
using SharpCheck.Record.Building;

namespace SharpCheck.Record.Recording;

/// <summary>Runs the program under the separate capture, and takes the checker's side of its connection.</summary>
internal sealed class ProgramProcess : IDisposable
{
    private const int WindowBytes = 8 << 20, PlaceBytes = 16, FileNameBytes = 1024;
    private const byte WantsStack = 1, ExposesMemory = 2;
    private readonly AnonymousPipeServerStream pipe = new(PipeDirection.In, HandleInheritability.Inheritable, 1 << 16),
        answers = new(PipeDirection.Out, HandleInheritability.Inheritable), lifeline = new(PipeDirection.Out, HandleInheritability.Inheritable);
    private readonly BinaryReader messages;
    private readonly MemoryMappedFile windowFile;
    private readonly Stream window;
    private readonly Process process;

    public ProgramProcess(BuiltProgram program, string[] arguments, int? steps, string folder)
    {
        LedgerPath = Path.Combine(Directory.CreateDirectory(Path.Combine(folder, "ledger")).FullName, "0.json");
        var request = new
        {
            Messages = long.Parse(pipe.GetClientHandleAsString()),
            Answers = long.Parse(answers.GetClientHandleAsString()),
            Lifeline = long.Parse(lifeline.GetClientHandleAsString()),
            Window = Written(folder, "window", new byte[WindowBytes]),
            HiddenVariables = Array.Empty<string>(),
            Libtorch = NativeLibraries.Libtorch(program),
            VirtualGpus = (string?)null,
            PointerGuard = (string?)null,
            Torchsharp = program.TorchSharp,
            Native = NativeLibraries.TorchSharp(program, folder),
            program.References,
            Oracle = true,
            Progress = new { Path = Written(folder, "progress", new byte[PlaceBytes + FileNameBytes]), FileAt = PlaceBytes, FileBytes = FileNameBytes },
            Folder = folder,
            Arguments = arguments,
            Runner = (string?)null,
        };
        var shared = new FileStream(request.Window, FileMode.Open, FileAccess.Read, FileShare.ReadWrite);
        windowFile = MemoryMappedFile.CreateFromFile(shared, null, 0, MemoryMappedFileAccess.Read, HandleInheritability.None, leaveOpen: false);
        window = windowFile.CreateViewStream(0, WindowBytes, MemoryMappedFileAccess.Read);
        messages = new(new BufferedStream(pipe, 1 << 16));

        string[] command =
        [
            "exec", "--depsfile", Path.Combine(HostFiles.Folder, "Separate.deps.json"), "--runtimeconfig", Written(folder, "host.runtimeconfig.json", Configuration(program)),
            Path.Combine(HostFiles.Folder, "SharpCheck.Host.dll"), Written(folder, "request.json", System.Text.Encoding.UTF8.GetBytes(Json.Write(request))),
        ];
        // As LifetimeSettings reads them.
        var lifetimes = $"{Path.GetDirectoryName(LedgerPath)}\n\n{steps}\n\n\n";
        process = Process.Start(new ProcessStartInfo(Tools.Dotnet, command) { Environment = { [LifetimeSettings.Variable] = lifetimes } })!;
        Array.ForEach([pipe, answers, lifeline], each => each.DisposeLocalCopyOfClientHandle());
    }

    /// <summary>Where it says what became of its tensors, if it can.</summary>
    public string LedgerPath { get; }

    /// <summary>A message's heading and its content. It throws <see cref="EndOfStreamException"/> if the process has ended.</summary>
    public (object?[] Heading, object? Content) Next()
    {
        var (heading, content) = (new byte[messages.ReadInt32()], new byte[messages.ReadInt32()]);
        messages.BaseStream.ReadExactly(heading);
        messages.BaseStream.ReadExactly(content);
        window.Position = 0;
        return ((object?[])Unpacker.Unpack(heading)!, content.Length == 0 ? null : Unpacker.Unpack(content));
    }

    /// <summary>Where to read the message's next blob.</summary>
    public Stream SourceOf(long length) => window.Position + length <= WindowBytes ? window : messages.BaseStream;

    /// <summary>Nothing here can tell what the program writes through a pointer, so it is to read every tensor every time.</summary>
    public void Answer(bool wantsStack = false)
    {
        try
        {
            answers.WriteByte((byte)(ExposesMemory | (wantsStack ? WantsStack : 0)));
        }
        catch (IOException)
        {
            // It has died, which the next read shows.
        }
    }

    public int Wait()
    {
        process.WaitForExit();
        return process.ExitCode;
    }

    public void Stop() => process.Kill();

    public void Dispose()
    {
        Stop();
        Wait();
        Array.ForEach<IDisposable>([window, windowFile, messages, answers, lifeline, process], each => each.Dispose());
    }

    private static byte[] Configuration(BuiltProgram program) => System.Text.Json.JsonSerializer.SerializeToUtf8Bytes(new
    {
        runtimeOptions = new { frameworks = program.Frameworks.Union(["Microsoft.NETCore.App"]).Select(name => new { name, version = $"{Environment.Version.Major}.0.0" }) },
    });

    private static string Written(string folder, string name, byte[] content)
    {
        var path = Path.Combine(folder, name);
        File.WriteAllBytes(path, content);
        return path;
    }
}
