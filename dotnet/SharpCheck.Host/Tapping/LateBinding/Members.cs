using System.Collections.Concurrent;
using System.Reflection;
using System.Runtime.CompilerServices;
using Mono.Cecil;
using SharpCheck.Host.Weaving;
using TorchSharp;
using CallSite = SharpCheck.Host.Weaving.CallSite;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>A member whose calls are reported, as a site with no place and no source.</summary>
internal sealed record Member(CallSite Site, bool IsPlumbing);

/// <summary>Asks the weaver's rules about a member that the program has reached at run time.</summary>
internal static class Members
{
    private static readonly ConcurrentDictionary<MethodBase, Member?> Known = new();
    // Weak, since the program may unload an assembly.
    private static readonly ConditionalWeakTable<Assembly, object> Unwoven = [];
    private static readonly Origin Nowhere = new("", default, null);
    private static readonly Lock Importing = new();
    private static ModuleDefinition? importer;

    /// <summary>Null if a woven call of it would not be reported.</summary>
    public static Member? Of(MethodBase? method) =>
        MayBeTapped(method?.DeclaringType) && !method!.ContainsGenericParameters ? Known.GetOrAdd(method, static method => Describe(AsCompiled(method))) : null;

    public static bool IsTorchSharp(Type? type) => type?.Assembly == typeof(torch).Assembly;

    public static bool IsOwnModule(Type type) => type.IsAssignableTo(typeof(torch.nn.Module)) && !IsTorchSharp(type);

    /// <summary>Whether it is built on TorchSharp, and the program has loaded it itself.</summary>
    public static bool IsUnwoven(Assembly assembly) => (bool)Unwoven.GetValue(assembly, static assembly =>
        !assembly.IsDynamic && !Callbacks.IsWoven(assembly) && assembly != typeof(Expect).Assembly && assembly.GetReferencedAssemblies().Any(name => name.Name == "TorchSharp"));

    public static CallSite Constructed(Type module)
    {
        lock (Importing)
        {
            return CallSites.Constructed(Importer().ImportReference(module), Nowhere);
        }
    }

    private static bool MayBeTapped(Type? owner) => IsTorchSharp(owner) || (Vision.Defines(owner) && Callbacks.IsWoven(owner!.Assembly)) || owner == typeof(Expect) || owner == typeof(IDisposable);

    /// <summary>The compiler names a virtual method by the class that first declares it.</summary>
    private static MethodBase AsCompiled(MethodBase method) => method is MethodInfo { IsVirtual: true, IsGenericMethod: false } overriding ? overriding.GetBaseDefinition() : method;

    private static Member? Describe(MethodBase method)
    {
        lock (Importing)
        {
            var target = Importer().ImportReference(method);
            var kind = method.IsConstructor ? SiteKind.New : method.IsStatic ? SiteKind.Static : SiteKind.Virtual;
            var isPlumbing = TapRules.IsPlumbing(target);
            return isPlumbing || TapRules.IsTapped(target) ? new(CallSites.Describe(target, kind, Nowhere), isPlumbing) : null;
        }
    }

    private static ModuleDefinition Importer() =>
        importer ??= ModuleDefinition.CreateModule("Late", new ModuleParameters { AssemblyResolver = new Libraries(Running.TorchSharpLoader.AssemblyPath, Callbacks.WovenPaths) });
}
