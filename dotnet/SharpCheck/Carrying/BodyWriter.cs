using System.Collections;
using System.Diagnostics;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace SharpCheck.Carrying;

/// <summary>A packed body, the assembly to load for it, and the test's own way to print, if it has one.</summary>
internal sealed record Parcel(byte[] Bytes, Assembly Assembly, Action<string>? Print);

/// <summary>Packs a delegate with copies of what it has captured, for <see cref="BodyReader"/> in the worker.</summary>
internal sealed class BodyWriter
{
    private readonly MemoryStream bytes = new();
    private readonly BinaryWriter output;
    private readonly ReachedCode code;
    private readonly Dictionary<object, int> ids = new(ReferenceEqualityComparer.Instance);
    private readonly List<(FieldInfo Field, OracleException Error)> leftOut = [];
    private Assembly topmost;
    private Action<string>? print;

    private BodyWriter(Assembly home) => (output, code, topmost) = (new(bytes), new(home), home);

    public static Parcel Pack(Delegate body)
    {
        var writer = new BodyWriter(body.Method.Module.Assembly);
        writer.Write(body, "");
        writer.WriteStatics();
        return writer.leftOut.Find(each => writer.IsMissed(each.Field)).Error is { } error
            ? throw new OracleException(error.Message)
            : new(writer.bytes.ToArray(), writer.topmost, writer.print);
    }

    /// <summary>The worker has a value of its own for a static field that its class or the body sets.</summary>
    private bool IsMissed(FieldInfo field) => field.IsStatic ? !code.Writes(field) : code.Reads(field);

    private void WriteStatics()
    {
        code.Follow();
        for (var at = 0; at < code.Statics.Count; at++, code.Follow())
        {
            var field = code.Statics[at];
            // Reading it would initialize its class. If that needs a libtorch which is not here, nothing has set the field.
            if (!ReachedCode.OfInitializer(field.DeclaringType!).NeedsLibtorch || IsLibtorchLoaded())
            {
                WriteField(field, field.GetValue(null), Names.OfType(field.DeclaringType!));
            }
        }
        Write(Tag.Null);
    }

    private static bool IsLibtorchLoaded()
    {
        using var process = Process.GetCurrentProcess();
        return process.Modules.Cast<ProcessModule>().Any(module => module.ModuleName.Contains("LibTorchSharp", StringComparison.Ordinal));
    }

    private void Write(Tag tag) => output.Write((byte)tag);

    private void Write(object? value, string name)
    {
        if (value is null)
        {
            Write(Tag.Null);
        }
        else if (ids.TryGetValue(value, out var id))
        {
            Write(Tag.Seen);
            output.Write(id);
        }
        else if (!RuntimeHelpers.TryEnsureSufficientExecutionStack())
        {
            throw Refusal(name.Split('.')[0], "is nested too deeply to be copied");
        }
        else
        {
            WriteNew(value, value.GetType(), name);
        }
    }

    private void WriteNew(object value, Type type, string name)
    {
        switch (value)
        {
            case string text:
                Write(Tag.String);
                output.Write(text.Length);
                output.Write(MemoryMarshal.AsBytes(text.AsSpan()));
                break;
            case Type { AssemblyQualifiedName: { } fullName }:
                Write(Tag.Type);
                output.Write(fullName);
                ids[value] = ids.Count;
                break;
            case Delegate function:
                WriteDelegate(function, name);
                break;
            case Array array:
                WriteArray(array, name);
                break;
            case CancellationToken:
                Begin(Tag.Fields, value);
                Write(Tag.Null);
                break;
            case var _ when PlainTypes.IsNumber(type):
                var one = Array.CreateInstance(type, 1);
                one.SetValue(value, 0);
                Write(Tag.Primitive);
                WriteArray(one, name);
                break;
            case IEnumerable items when PlainTypes.IsCollection(value):
                Begin(Tag.Collection, value);
                output.Write(items.Cast<object?>().Count());
                WriteItems(items, name);
                break;
            case var _ when PlainTypes.IsItsFields(type):
                Begin(Tag.Fields, value);
                Include(type.Assembly);
                code.AddReceiver(type);
                foreach (var field in PlainTypes.FieldsOf(type))
                {
                    WriteField(field, PlainTypes.ValueOf(field, value), name);
                }
                Write(Tag.Null);
                break;
            default:
                var why = PlainTypes.IsTorchSharps(type) ? "lives in this process's libtorch" : "is not a plain value";
                throw Refusal(name, $"is of type {Names.OfType(type)} and {why}");
        }
    }

    private static OracleException Refusal(string name, string reason) => new(
        $"The body captures {(name.Length > 0 ? $"`{name}`" : "its own object")}, which {reason}. The body runs in another "
        + "process, and only plain values are carried there. Create it inside the body, or capture the numbers that it is made from.");

    private void Begin(Tag tag, object value)
    {
        Write(tag);
        Write(value.GetType(), "");
        ids[value] = ids.Count;
    }

    private void WriteItems(IEnumerable items, string name)
    {
        var at = 0;
        foreach (var item in items)
        {
            Write(item, $"{name}[{at++}]");
        }
    }

    private void WriteArray(Array array, string name)
    {
        Begin(Tag.Array, array);
        for (var dimension = 0; dimension < array.Rank; dimension++)
        {
            output.Write(array.GetLength(dimension));
        }
        if (PlainTypes.IsNumber(array.GetType().GetElementType()!))
        {
            output.Write(BodyReader.BytesOf(array));
        }
        else
        {
            WriteItems(array, name);
        }
    }

    /// <summary>By name, since weaving renumbers the methods.</summary>
    private void WriteDelegate(Delegate function, string name)
    {
        Write(Tag.Delegate);
        Write(function.GetType(), name);
        output.Write(function.GetInvocationList().Length);
        foreach (var part in function.GetInvocationList())
        {
            var method = part.Method;
            Write(method.DeclaringType ?? throw Refusal(name, "was compiled at run time"), name);
            output.Write((method.IsGenericMethod ? method.GetGenericMethodDefinition() : method).ToString()!);
            Write(method.GetGenericArguments(), name);
            Write(part.Target, name);
            Include(method.Module.Assembly);
            code.Add(method);
        }
    }

    /// <summary>A field of the user's that cannot be copied is left out, which is an error only if the body reads it.</summary>
    private void WriteField(FieldInfo field, object? value, string owner)
    {
        var (length, known) = (bytes.Length, ids.Count);
        try
        {
            Write(field.DeclaringType, owner);
            output.Write(field.Name);
            if (value is not null && TestOutput.Is(field.FieldType))
            {
                Write(Tag.TestOutput);
                Write(field.FieldType, owner);
                print ??= field.IsStatic ? null : TestOutput.Printer(field.FieldType, value);
                return;
            }
            Write(value, Names.OfField(owner, field));
        }
        catch (OracleException error) when (code.IsUsers(field.Module.Assembly))
        {
            bytes.SetLength(length);
            ids.Where(each => each.Value >= known).ToList().ForEach(each => ids.Remove(each.Key));
            leftOut.Add((field, error));
        }
    }

    /// <summary>A helper library may wrap the test's lambda in its own. Only what the loaded assembly refers to is traced.</summary>
    private void Include(Assembly assembly)
    {
        if (assembly != topmost && code.IsUsers(assembly) && assembly.GetReferencedAssemblies().Any(name => name.Name == topmost.GetName().Name))
        {
            topmost = assembly;
        }
    }
}
