using System.Globalization;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace SharpCheck.Carrying;

/// <summary>Unpacks what <see cref="BodyWriter"/> has packed.</summary>
internal sealed class BodyReader(BinaryReader input)
{
    private const BindingFlags Own =
        BindingFlags.Instance | BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private readonly List<object> seen = [];

    public static Delegate Unpack(byte[] bytes)
    {
        var reader = new BodyReader(new(new MemoryStream(bytes)));
        var body = (Delegate)reader.Read()!;
        reader.ReadFields(null);
        return body;
    }

    public static Span<byte> BytesOf(Array numbers) =>
        MemoryMarshal.CreateSpan(ref MemoryMarshal.GetArrayDataReference(numbers), Buffer.ByteLength(numbers));

    private object? Read() => (Tag)input.ReadByte() switch
    {
        Tag.Null => null,
        Tag.Seen => seen[input.ReadInt32()],
        Tag.String => new string(MemoryMarshal.Cast<byte, char>(input.ReadBytes(sizeof(char) * input.ReadInt32()))),
        Tag.Type => Remember(Type.GetType(input.ReadString(), throwOnError: true)!),
        Tag.Primitive => ((Array)Read()!).GetValue(0),
        Tag.Array => ReadArray(ReadType()),
        Tag.Collection => ReadCollection(ReadType()),
        Tag.Delegate => ReadDelegate(ReadType()),
        Tag.Fields => ReadFields(Remember(RuntimeHelpers.GetUninitializedObject(ReadType()))),
        Tag.TestOutput => TestOutput.ToConsole(ReadType()),
        var tag => throw new InvalidDataException($"The packed body has the unknown tag {tag}."),
    };

    private Type ReadType() => (Type)Read()!;

    private T Remember<T>(T value)
        where T : notnull
    {
        seen.Add(value);
        return value;
    }

    private Array ReadArray(Type type)
    {
        int[] lengths = [.. Enumerable.Range(0, type.GetArrayRank()).Select(_ => input.ReadInt32())];
        var array = Remember(Array.CreateInstance(type.GetElementType()!, lengths));
        if (PlainTypes.IsNumber(type.GetElementType()!))
        {
            input.BaseStream.ReadExactly(BytesOf(array));
            return array;
        }
        var index = new int[lengths.Length];
        for (var left = array.Length; left > 0; left--)
        {
            array.SetValue(Read(), index);
            for (var dimension = index.Length - 1; dimension >= 0 && ++index[dimension] == lengths[dimension]; dimension--)
            {
                index[dimension] = 0;
            }
        }
        return array;
    }

    private object ReadCollection(Type type)
    {
        var collection = Remember(Activator.CreateInstance(type)!);
        var add = type.GetInterface(typeof(ICollection<>).Name)!.GetMethod(nameof(ICollection<object>.Add))!;
        for (var left = input.ReadInt32(); left > 0; left--)
        {
            add.Invoke(collection, [Read()]);
        }
        return collection;
    }

    private Delegate? ReadDelegate(Type type)
    {
        Delegate? whole = null;
        for (var left = input.ReadInt32(); left > 0; left--)
        {
            var (owner, signature, typeArguments) = (ReadType(), input.ReadString(), (Type[])Read()!);
            var method = owner.GetMethods(Own).First(each => each.ToString() == signature);
            method = typeArguments.Length > 0 ? method.MakeGenericMethod(typeArguments) : method;
            whole = Delegate.Combine(whole, Read() is { } target ? method.CreateDelegate(type, target) : method.CreateDelegate(type));
        }
        return whole;
    }

    private object? ReadFields(object? owner)
    {
        var count = 0;
        for (; Read() is Type type; count++)
        {
            var field = type.GetField(input.ReadString(), Own) ?? throw Changed(type);
            var value = Read();
            // A later .NET may keep the same number in a wider type, as DateOnly does.
            field.SetValue(owner, field.FieldType.IsPrimitive ? Convert.ChangeType(value, field.FieldType, CultureInfo.InvariantCulture) : value);
        }
        return owner is not (null or CancellationToken) && PlainTypes.IsFrameworks(owner.GetType()) && count != PlainTypes.FieldsOf(owner.GetType()).Count()
            ? throw Changed(owner.GetType())
            : owner;
    }

    private static NotSupportedException Changed(Type type) =>
        new($"A captured {Names.OfType(type)} cannot be copied to the worker's version of .NET. Create it inside the body.");
}
