using System.Text;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.Emit;
using SharpCheck.Host.Assemblies;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tests;

public sealed class AssemblyBuilderTests : IDisposable
{
    private const string Source = """
        public class C
        {
        #if CHOSEN
            public object M(TorchSharp.torch.Tensor x) => x.sum(1, keepdim: false);
        #endif
        }
        """;

    private static readonly string TorchSharp = Path.Combine(AppContext.BaseDirectory, "TorchSharp.dll");
    private readonly DirectoryInfo root = Directory.CreateTempSubdirectory();

    public void Dispose() => root.Delete(recursive: true);

    [Theory]
    [InlineData("/_/src/C.cs", false, "src/C.cs")]
    [InlineData(@"D:\agent\src\C.cs", false, "src/C.cs")]
    [InlineData("/gone/Generated.cs", true, "/gone/Generated.cs")]
    public void The_source_of_a_release_build_with_embedded_symbols_is_found(string recorded, bool isEmbedded, string expected)
    {
        var (answer, site) = Build(recorded, isEmbedded);

        Assert.Equal((expected, 4, Source), (site.File, site.Line, answer.Sources[expected]));
        Assert.Equal([false, false, true], site.Parameters.Select(parameter => parameter.Omitted));
        Assert.Empty(answer.WithoutSource);
    }

    [Fact]
    public void A_source_that_is_not_found_claims_nothing()
    {
        var (answer, site) = Build("/_/src/Other.cs", isEmbedded: false);

        Assert.Equal(["/_/src/Other.cs"], answer.WithoutSource);
        Assert.Equal([false, null, null], site.Parameters.Select(parameter => parameter.Omitted));
    }

    private (AssemblyAnswer, CallSite) Build(string recorded, bool isEmbedded)
    {
        File.WriteAllText(Path.Combine(root.CreateSubdirectory("src").FullName, "C.cs"), Source, Encoding.UTF8);
        var tree = CSharpSyntaxTree.ParseText(Source, new CSharpParseOptions(preprocessorSymbols: ["CHOSEN"]), recorded, Encoding.UTF8);
        var references = Directory.GetFiles(Path.GetDirectoryName(typeof(object).Assembly.Location)!, "*.dll").Append(TorchSharp);
        var compilation = CSharpCompilation.Create(
            "Library", [tree], references.Select(Compiling.References.Of), new(OutputKind.DynamicallyLinkedLibrary, optimizationLevel: OptimizationLevel.Release));
        var dll = Path.Combine(root.CreateSubdirectory("bin").FullName, "Library.dll");
        using (var image = File.Create(dll))
        {
            var embedded = isEmbedded ? new[] { EmbeddedText.FromSource(recorded, tree.GetText()) } : [];
            Assert.True(compilation.Emit(image, options: new(debugInformationFormat: DebugInformationFormat.Embedded), embeddedTexts: embedded).Success);
        }

        var folder = root.CreateSubdirectory("woven").FullName;
        var answer = AssemblyBuilder.Serve(new(new(dll, [], [], []), [], TorchSharp, Tapped: true, root.FullName, folder));
        return (answer, new SavedSites(folder).Single(site => site.Name == "sum"));
    }
}
