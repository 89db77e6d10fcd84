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

    public Weaver(ModuleDefinition module, List<CallSite> sites, HashSet<string> wovenLibraries, HashSet<MethodDefinition> callbacks)
    {
        (this.module, this.sites, this.wovenLibraries, this.callbacks) = (module, sites, wovenLibraries, callbacks);
        emitter = new TapEmitter(module);
        thunks = new ThunkBuilder(emitter);
        plumbing = new PlumbingWeaver(emitter, sites);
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
        var libraries = tapped ? resolver.BuiltOnTorchSharp(module) : [];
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
        var map = new SourceMap(methods, calls, namesMethods: !module.HasSymbols && !wovenLibraries.Contains(module.Assembly.Name.Name));
        methods.ForEach(method => WeaveCalls(method, map.Locate(method)));
        callbacks.UnionWith(methods.Where(TapRules.IsCallbackOverride));
    }

    /// <summary>After the calls of every module, since one may hand TorchSharp a method of another.</summary>
    public void WeaveCallbacks() => callbacks.Where(method => method.Module == module).ToList().ForEach(new CallbackWeaver(emitter).Weave);

    private void WeaveCalls(MethodDefinition method, Dictionary<Instruction, Origin> origins)
    {
        method.Body.SimplifyMacros();
        foreach (var (instruction, origin) in method.Body.Instructions.Where(origins.ContainsKey).Select(each => (each, origins[each])).ToList())
        {
            switch (instruction.OpCode.Code)
            {
                case Code.Ldftn or Code.Ldvirtftn: WeaveDelegate(method, instruction, origin); break;
                case Code.Call or Code.Callvirt or Code.Newobj: WeaveAnyCall(method, instruction, origin); break;
                case Code.Ldsfld when TapRules.IsPlumbing((FieldReference)instruction.Operand): plumbing.WeaveFieldRead(method, instruction, origin); break;
            }
        }
    }

    private void WeaveAnyCall(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var owner = target.DeclaringType;
        if (TapRules.BeginsEnumeration(target))
        {
            call = plumbing.WeaveEnumeration(method, call, origin);
        }
        // A class of the program's that derives from Device is its own affair.
        if (TapRules.IsTapped(target) || (TapRules.IsPlumbing(target) && (target.Name != ".ctor" || call.OpCode == OpCodes.Newobj)))
        {
            WeaveCall(method, call, origin);
            return;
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

    private void ReportConstruction(MethodDefinition method, Instruction creation, TypeReference type, Origin origin)
    {
        var at = origin.Position;
        sites.Add(new(at.Line, at.Column, Signatures.DottedName(type), ".ctor", SiteKind.Constructed, [], type.Name) { File = origin.File });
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
        if (target.DeclaringType.Scope == method.Module || wovenLibraries.Contains(target.DeclaringType.Scope.Name))
        {
            if (target.Resolve() is { HasBody: true } own)
            {
                callbacks.Add(own);
            }
            return;
        }
        var isVirtual = load.OpCode == OpCodes.Ldvirtftn;
        if (!TapRules.IsTapped(target) || (isVirtual && load.Previous.OpCode != OpCodes.Dup))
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
        var parameters = target.Resolve().Parameters.Select(parameter => new SiteParameter(
            parameter.Name,
            Signatures.ShortName(Signatures.Close(target.Parameters[parameter.Index].ParameterType, target)),
            parameter.IsOptional,
            parameter.IsOptional ? origin.Source?.Omitted.Contains(parameter.Index) : false,
            DefaultOf(parameter),
            parameter.ParameterType.IsByReference));
        var site = new CallSite(
            origin.Position.Line,
            origin.Position.Column,
            Signatures.DottedName(target.DeclaringType),
            target.Name,
            kind,
            [.. parameters],
            Signatures.ShortName(Signatures.Close(target.ReturnType, target)))
        { File = origin.File, Saved = origin.Source?.Saved ?? [], ZeroIsDtype = origin.Source?.ZeroIsDtype ?? false };
        sites.Add(site);
        return thunks.Build(caller, target, opcode, constrained, sites.Count - 1, site);
    }

    /// <summary>The default, where it is a plain number or a Boolean.</summary>
    private static object? DefaultOf(ParameterDefinition parameter)
    {
        var type = Signatures.ElementOf(parameter.ParameterType, "Nullable`1") ?? parameter.ParameterType;
        return !type.IsPrimitive ? null : parameter.Constant switch
        {
            float single => float.IsFinite(single) ? (double)single : null,
            double real => double.IsFinite(real) ? real : null,
            var constant => constant,
        };
    }
}
