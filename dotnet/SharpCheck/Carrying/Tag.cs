namespace SharpCheck.Carrying;

/// <summary>What comes next in a packed body. One version of this assembly both writes and reads it.</summary>
internal enum Tag : byte
{
    Null,
    Seen,
    String,
    Type,
    Primitive,
    Array,
    Collection,
    Delegate,
    Fields,
    TestOutput,
}
