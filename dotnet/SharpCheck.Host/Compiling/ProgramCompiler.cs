using System.Text;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.Emit;

namespace SharpCheck.Host.Compiling;

internal sealed record CompilerError(string Code, int Line, int Column, string Message);

internal sealed record Image(byte[] Assembly, byte[] Symbols);

/// <summary>An image with the calls that its source makes, or the errors that prevented one.</summary>
internal sealed record CompiledProgram(Image? Image, IReadOnlyList<SourceCall> Calls, IReadOnlyList<CompilerError> Errors);

/// <summary>Compiles one C# file as <c>dotnet run</c> would in a new console project.</summary>
internal static class ProgramCompiler
{
    private const string ImplicitUsings = """
        global using System;
        global using System.Collections.Generic;
        global using System.IO;
        global using System.Linq;
        global using System.Net.Http;
        global using System.Threading;
        global using System.Threading.Tasks;
        """;

    public static CSharpParseOptions Language { get; } = new(LanguageVersion.Latest, preprocessorSymbols: Symbols());

    private static readonly SyntaxTree Usings = CSharpSyntaxTree.ParseText(ImplicitUsings, Language, "ImplicitUsings.cs", Encoding.UTF8);

    public static CSharpCompilation Prepare(SyntaxTree program, IEnumerable<string> references) => CSharpCompilation.Create(
        "Program",
        [program, Usings],
        References.Framework.Concat(references).Select(References.Of),
        new CSharpCompilationOptions(OutputKind.ConsoleApplication, allowUnsafe: true));

    public static CompiledProgram Compile(string source, string path, IEnumerable<string> references)
    {
        var program = CSharpSyntaxTree.ParseText(source, Language, path, Encoding.UTF8);
        var compilation = Prepare(program, references);
        var usual = Emit(compilation, program);
        // A program from a project without implicit usings may use a name that they make ambiguous.
        if (usual.Errors.Any(error => error.Code == "CS0104") && Emit(compilation.RemoveSyntaxTrees(Usings), program) is { Image: not null } plain)
        {
            return plain;
        }
        return usual;
    }

    private static IEnumerable<string> Symbols() =>
    [
        "DEBUG", "TRACE", "NET", "NETCOREAPP", $"NET{Environment.Version.Major}_0",
        .. new[] { "1_0", "1_1", "2_0", "2_1", "2_2", "3_0", "3_1" }.Select(version => $"NETCOREAPP{version}_OR_GREATER"),
        .. Enumerable.Range(5, Environment.Version.Major - 4).Select(major => $"NET{major}_0_OR_GREATER"),
    ];

    private static CompiledProgram Emit(CSharpCompilation compilation, SyntaxTree program)
    {
        using MemoryStream assembly = new(), symbols = new();
        var options = new EmitOptions(debugInformationFormat: DebugInformationFormat.PortablePdb);
        var result = compilation.Emit(assembly, symbols, options: options);
        if (result.Success)
        {
            var calls = SourceCalls.Find(compilation.GetSemanticModel(program));
            return new(new(assembly.ToArray(), symbols.ToArray()), calls, []);
        }
        var errors = result.Diagnostics
            .Where(diagnostic => diagnostic.Severity == DiagnosticSeverity.Error)
            .Select(Describe)
            .OrderBy(error => (error.Line, error.Column));
        return new(null, [], [.. errors]);
    }

    private static CompilerError Describe(Diagnostic diagnostic)
    {
        var start = diagnostic.Location.GetLineSpan().StartLinePosition;
        return new(diagnostic.Id, start.Line + 1, start.Character + 1, diagnostic.GetMessage());
    }
}
