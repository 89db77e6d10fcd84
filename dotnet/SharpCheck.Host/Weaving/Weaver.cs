using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Rewrites a module's IL so that it reports its calls into TorchSharp, and TorchSharp's calls into it.</summary>
internal sealed class Weaver
{
    private readonly ModuleDefinition module;
    private readonly List<CallSite> sites;
    private readonly HashSet<string> wovenLibraries;
    private readonly HashSet<MethodDefinition> callbacks;
    private readonly TapEmitter emitter;
    private readonly ThunkBuilder thunks;
    private readonly PlumbingWeaver plumbing;
    private readonly LateBindingWeaver lateBinding;
    private readonly HashSet<string> inherited;

    /// <param name="inherited">The names of TorchSharp's methods that may implement an interface of the program's.</param>
    public Weaver(ModuleDefinition module, List<CallSite> sites, HashSet<string> wovenLibraries, HashSet<MethodDefinition> callbacks, HashSet<string> inherited)
    {
        (this.module, this.sites, this.wovenLibraries, this.callbacks, this.inherited) = (module, sites, wovenLibraries, callbacks, inherited);
        emitter = new TapEmitter(module);
        thunks = new ThunkBuilder(emitter);
        plumbing = new PlumbingWeaver(emitter, sites);
        lateBinding = new LateBindingWeaver(emitter, sites);
    }

    /// <summary>Without <paramref name="tapped"/>, the program only reports the threads that it makes.</summary>
    public static WovenProgram Weave(CompiledProgram program, string torchSharpPath, IEnumerable<string> references, bool tapped)
    {
        using var resolver = new Libraries(torchSharpPath, references);
        using var module = ModuleDefinition.ReadModule(new MemoryStream(program.Image!.Assembly), new ReaderParameters
        {
            AssemblyResolver = resolver,
            SymbolStream = new MemoryStream(program.Image.Symbols),
            SymbolReaderProvider = new PortablePdbReaderProvider(),
        });
        var libraries = tapped ? resolver.WithHelpers(module, resolver.BuiltOnTorchSharp(module)) : [];
        var sites = ProgramWeaver.Weave([(module, program.Calls), .. libraries.Select(library => (library, (IEnumerable<SourceCall>)[]))], tapped);
        List<byte[]> images = [];
        foreach (var library in libraries)
        {
            using var image = new MemoryStream();
            library.Write(image);
            images.Add(image.ToArray());
        }

        using MemoryStream assembly = new(), symbols = new();
        module.Write(assembly, new WriterParameters { SymbolStream = symbols, SymbolWriterProvider = new PortablePdbWriterProvider() });
        var names = libraries.Prepend(module).Select(each => each.Assembly.Name.Name);
        return new(new(assembly.ToArray(), symbols.ToArray()), images, sites, [.. names]);
    }

    public static List<MethodDefinition> Methods(ModuleDefinition module) =>
        [.. module.GetTypes().SelectMany(type => type.Methods).Where(method => method.HasBody)];

    public void WeaveCalls(IEnumerable<SourceCall> calls)
    {
        var methods = Methods(module);
        methods.ForEach(method => method.Body.SimplifyMacros());
        var map = new SourceMap(methods, calls, namesMethods: !module.HasSymbols && !wovenLibraries.Contains(module.Assembly.Name.Name));
        methods.ForEach(method => WeaveCalls(method, map.Locate(method)));
        callbacks.UnionWith(methods.Where(TapRules.IsCallbackOverride));
        foreach (var method in methods.Where(TapRules.IsAudio))
        {
            method.Body.Instructions.Insert(0, Instruction.Create(OpCodes.Ldstr, method.Name));
            method.Body.Instructions.Insert(1, Instruction.Create(OpCodes.Call, emitter.Method(nameof(Tap.EnteredAudio))));
        }
    }

    /// <summary>After the calls of every module, since one may hand TorchSharp a method of another.</summary>
    public void WeaveCallbacks() => callbacks.Where(method => method.Module == module).ToList().ForEach(new CallbackWeaver(emitter).Weave);

    private void WeaveCalls(MethodDefinition method, Dictionary<Instruction, Origin> origins)
    {
        LifetimeWeaver lifetimes = new(emitter, method);
        foreach (var numbers in ConvertedNumbers.In(method.Body))
        {
            origins[numbers.Key] = origins[numbers.Key] with { Numbers = [.. numbers] };
        }
        foreach (var (instruction, origin) in method.Body.Instructions.Where(origins.ContainsKey).Select(each => (each, origins[each])).ToList())
        {
            switch (instruction.OpCode.Code)
            {
                case Code.Ldftn or Code.Ldvirtftn: WeaveDelegate(method, instruction, origin); break;
                case Code.Call or Code.Callvirt or Code.Newobj: WeaveAnyCall(method, lifetimes.Weave(instruction, origin), origin); break;
                case Code.Ldsfld when TapRules.IsPlumbing((FieldReference)instruction.Operand): plumbing.WeaveFieldRead(method, instruction, origin); break;
                // An automatic property is assigned where its setter is called.
                case Code.Stfld when instruction.Operand is FieldReference field && !(method.IsSetter && field.Name.StartsWith('<')):
                    plumbing.WeaveAssignment(method, instruction, field.DeclaringType, field.FieldType, origin);
                    break;
            }
        }
    }

    private void WeaveAnyCall(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var owner = target.DeclaringType;
        if (lateBinding.TryWeave(method, call, origin))
        {
            return;
        }
        if (TapRules.BeginsEnumeration(target))
        {
            call = plumbing.WeaveEnumeration(method, call, origin);
        }
        // A class of the program's that derives from Device, or from one of TorchVision's, is its own affair.
        var isBaseConstructor = target.Name == ".ctor" && call.OpCode != OpCodes.Newobj;
        if (IsFollowed(target) ? !(isBaseConstructor && VisionRules.IsVision(owner)) : TapRules.IsPlumbing(target) && !isBaseConstructor)
        {
            if (call.OpCode == OpCodes.Newobj && TapRules.IsOwnModule(owner))
            {
                ReportConstruction(method, call, owner, origin);
            }
            WeaveCall(method, call, origin);
            return;
        }
        if (PlumbingWeaver.ShowsElements(target))
        {
            call = plumbing.WeaveReadout(method, call, origin);
        }
        if (target is { HasThis: true, Parameters: [var value] } && target.Name.StartsWith("set_", StringComparison.Ordinal))
        {
            call = plumbing.WeaveAssignment(method, call, owner, value.ParameterType, origin);
        }
        if (call.OpCode == OpCodes.Newobj && TapRules.IsOwnModule(owner))
        {
            ReportConstruction(method, call, owner, origin);
        }
        if (wovenLibraries.Contains(owner.Scope.Name) && origin.Position.Line > 0)
        {
            Edits.InsertBefore(method, call, TapEmitter.CallWithPlace(emitter.Method(nameof(Tap.Anchor)), origin));
        }
        else if (!TapRules.IsTorchSharp(owner))
        {
            plumbing.WeaveFrameworkCall(method, call, origin);
        }
    }

    private bool IsFollowed(MethodReference target) => TapRules.IsTapped(target) || TapRules.IsIndirect(target, inherited);

    private void ReportConstruction(MethodDefinition method, Instruction creation, TypeReference type, Origin origin)
    {
        sites.Add(CallSites.Constructed(type, origin));
        Edits.InsertAfter(method, creation,
        [
            Instruction.Create(OpCodes.Dup),
            Instruction.Create(OpCodes.Ldc_I4, sites.Count - 1),
            Instruction.Create(OpCodes.Call, emitter.Method(nameof(Tap.Constructed))),
        ]);
    }

    private void WeaveCall(MethodDefinition method, Instruction call, Origin origin)
    {
        var prefix = call.Previous?.OpCode == OpCodes.Constrained ? call.Previous : null;
        var constrained = prefix?.Operand as TypeReference;
        if (constrained is { IsValueType: true })
        {
            return;
        }
        var thunk = BuildThunk(method, (MethodReference)call.Operand, call.OpCode, constrained, origin);
        if (prefix is not null)
        {
            (prefix.OpCode, prefix.Operand) = (OpCodes.Nop, null);
        }
        (call.OpCode, call.Operand) = (OpCodes.Call, ThunkBuilder.Reference(thunk, method));
    }

    private void WeaveDelegate(MethodDefinition method, Instruction load, Origin origin)
    {
        var target = (MethodReference)load.Operand;
        if ((target.DeclaringType.Scope == method.Module || wovenLibraries.Contains(target.DeclaringType.Scope.Name)) && !IsFollowed(target))
        {
            if (target.Resolve() is { HasBody: true } own)
            {
                callbacks.Add(own);
            }
            if (load.OpCode == OpCodes.Ldvirtftn)
            {
                callbacks.UnionWith(Methods(module).Where(each => each.IsVirtual && each.Name.Split('.')[^1] == target.Name));
            }
            return;
        }
        var isVirtual = load.OpCode == OpCodes.Ldvirtftn;
        if (!IsFollowed(target) || (isVirtual && load.Previous.OpCode != OpCodes.Dup))
        {
            return;
        }
        // A method group, as in `xs.Select(model.call)`. A delegate can bind its target to a static method's first argument.
        var thunk = BuildThunk(method, target, isVirtual ? OpCodes.Callvirt : OpCodes.Call, null, origin);
        callbacks.Add(thunk);
        if (isVirtual)
        {
            load.Previous.OpCode = OpCodes.Nop;
        }
        (load.OpCode, load.Operand) = (OpCodes.Ldftn, ThunkBuilder.Reference(thunk, method));
    }

    private MethodDefinition BuildThunk(MethodDefinition caller, MethodReference target, OpCode opcode, TypeReference? constrained, Origin origin)
    {
        var kind = opcode == OpCodes.Newobj ? SiteKind.New
            : target.Name == ".ctor" ? SiteKind.BaseConstructor
            : !target.HasThis ? SiteKind.Static
            : opcode == OpCodes.Callvirt ? SiteKind.Virtual
            : SiteKind.Direct;
        var site = CallSites.Describe(target, kind, origin).WithNumbers(origin.Numbers.Contains);
        // What a library calls through IModule, such as the transforms in a Compose, the program has handed to it.
        sites.Add(origin.Position.Line == 0 && !site.Type.EndsWith(".IModule", StringComparison.Ordinal) ? site with { Library = module.Assembly.Name.Name } : site);
        return thunks.Build(caller, target, opcode, constrained, sites.Count - 1, site);
    }
}
