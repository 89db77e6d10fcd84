using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tests;

public class WeaverTests
{
    private const string Prelude = "using TorchSharp; using static TorchSharp.torch; var x = default(Tensor); var y = x;";
    private static readonly string TorchSharp = Path.Combine(AppContext.BaseDirectory, "TorchSharp.dll");
    private static readonly string TorchVision = Path.Combine(AppContext.BaseDirectory, "TorchVision.dll");

    [Theory]
    [InlineData("x.sum(1);", "0 omitted keepdim,type")]
    [InlineData("x.sum(1, false);", "0 omitted type")]
    [InlineData("x.sum(type: null, dim: 0);", "0 omitted keepdim")]
    [InlineData("x.sum(1, true)\n.sum(1);", "0 omitted type|1 omitted keepdim,type")]
    [InlineData("y = y is null ? x.sum(1, true)\n: x.sum(1);", "0 omitted type|1 omitted keepdim,type")]
    [InlineData("new[] { x.sum(1, true) }.Select(\neach => each.sum(1));", "0 omitted type|1 omitted keepdim,type")]
    [InlineData("class C { Tensor t = ones(1).sum(1, true); C() { } }", "0 omitted type")]
    public void A_call_has_its_own_line_and_knows_what_was_left_out(string code, string expected)
    {
        var described = Weave(code).Sites
            .Where(site => site.Name == "sum")
            .OrderBy(site => site.Line)
            .Select(site => $"{site.Line - 1} omitted {string.Join(",", site.Parameters.Where(each => each.Omitted == true).Select(each => each.Name))}");

        Assert.Equal(expected, string.Join("|", described));
    }

    [Fact]
    public void Calls_that_cannot_be_paired_with_the_source_claim_nothing()
    {
        var site = Weave("y = true ? x.sum(1) : x.sum(1, true);").Sites.Single(site => site.Name == "sum");

        Assert.Null(site.Parameters.Single(parameter => parameter.Name == "keepdim").Omitted);
    }

    [Theory]
    [InlineData("where(x, 1.0, 0);", "x,y")]
    [InlineData("where(x, 1f, y.dim() > 0 ? x.abs() : y);", "x")]
    [InlineData("where(x, y.dim() > 0 ? x : 1.0, y.dim() > 0 ? 1.0 : x);", "")]
    [InlineData("Tensor zero = 0.0; where(x, zero, stack(new Tensor[] { 1.0 }));", "")]
    [InlineData("where(x, maximum(x, 1.0), new[] { 1f });", "")]
    public void An_argument_that_is_written_as_a_number_is_known(string code, string expected)
    {
        var site = Weave(code).Sites.Single(site => site.Name == "where");

        Assert.Equal(expected, string.Join(",", site.Parameters.Where(each => each.FromNumber).Select(each => each.Name)));
    }

    [Fact]
    public void Plumbing_has_sites_and_disposing_a_tensor_has_none()
    {
        var sites = Weave("""var scope = NewDisposeScope(); x[1.., TensorIndex.None].to(device("cpu")).Dispose();""").Sites;

        Assert.Equal(["NewDisposeScope", "op_Implicit", "None", "get_TensorItems", "device", "to"], sites.Where(site => site.Line > 0).Select(site => site.Name));
    }

    [Fact]
    public void The_symbols_of_a_console_project_are_defined()
    {
        var sites = Weave("\n#if NET6_0_OR_GREATER && NETCOREAPP3_1_OR_GREATER && DEBUG\nx.abs();\n#endif").Sites;

        Assert.Contains(sites, site => site.Name == "abs");
    }

    [Fact]
    public void Every_method_of_a_woven_library_is_valid()
    {
        var library = Assert.Single(Weave("torchvision.models.alexnet();").Libraries);
        const BindingFlags all = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.Instance | BindingFlags.DeclaredOnly;
        var methods = new AssemblyLoadContext("woven").LoadFromStream(new MemoryStream(library)).GetTypes()
            .SelectMany(type => type.GetMethods(all).Concat<MethodBase>(type.GetConstructors(all)))
            .Where(method => !method.ContainsGenericParameters && method.GetMethodBody() is not null)
            .ToList();

        // The JIT throws on invalid IL.
        methods.ForEach(method => RuntimeHelpers.PrepareMethod(method.MethodHandle));
        Assert.True(methods.Count(method => method.Name.StartsWith("<tap>")) > 1000);
    }

    private static WovenProgram Weave(string code)
    {
        var compiled = ProgramCompiler.Compile(Prelude + code, "test.cs", [TorchSharp, TorchVision]);
        Assert.Empty(compiled.Errors);
        return Weaver.Weave(compiled, TorchSharp, [TorchVision], tapped: true);
    }
}
