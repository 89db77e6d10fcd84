using Mono.Cecil;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tests;

public class OldVersionTests
{
    /// <summary>Add a line to the list only if every TorchSharp from 0.100.0 on has it. Look any other up in <c>NewerMembers</c>.</summary>
    [Fact]
    public void The_host_names_only_what_every_version_of_TorchSharp_has()
    {
        using var host = ModuleDefinition.ReadModule(typeof(Weaver).Assembly.Location);
        var named = host.GetTypeReferences().Concat<MemberReference>(host.GetMemberReferences())
            .Where(each => (each as TypeReference ?? each.DeclaringType).Scope.Name is "TorchSharp" or "TorchVision")
            .Select(each => each.FullName);

        Assert.Empty(named.Except(File.ReadLines(Path.Combine(AppContext.BaseDirectory, "InEveryTorchSharp.txt"))));
    }
}
