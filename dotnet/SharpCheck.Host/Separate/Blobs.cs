using System.IO.Hashing;

namespace SharpCheck.Host.Separate;

/// <summary>Some bytes of which the checker has a copy.</summary>
internal sealed class Blob(long id, UInt128 hash, long length)
{
    public long Id => id;

    public UInt128 Hash => hash;

    public long Length => length;

    public int Users { get; set; }
}

/// <summary>Knows by their hashes which bytes the checker has, so that each content is sent once for as long as it is in use.</summary>
internal sealed unsafe class Blobs
{
    private readonly Dictionary<UInt128, Blob> known = [];
    private readonly XxHash128 hasher = new();
    private long last;

    /// <summary>They must stay where they are until the event has been sent.</summary>
    public List<(long Id, nint Start, long Length)> Unsent { get; } = [];

    public List<long> Released { get; } = [];

    /// <summary>The caller is one more of its users.</summary>
    public Blob Take(byte* start, long length)
    {
        var hash = HashOf(start, length);
        if (!known.TryGetValue(hash, out var blob))
        {
            known[hash] = blob = new(++last, hash, length);
            Unsent.Add((blob.Id, (nint)start, length));
        }
        blob.Users++;
        return blob;
    }

    public void Release(Blob? blob)
    {
        if (blob is not null && --blob.Users == 0)
        {
            known.Remove(blob.Hash);
            Released.Add(blob.Id);
        }
    }

    private UInt128 HashOf(byte* start, long length)
    {
        if (length <= int.MaxValue)
        {
            return XxHash128.HashToUInt128(new(start, (int)length));
        }
        hasher.Reset();
        for (long at = 0; at < length; at += int.MaxValue)
        {
            hasher.Append(new ReadOnlySpan<byte>(start + at, (int)Math.Min(int.MaxValue, length - at)));
        }
        return hasher.GetCurrentHashAsUInt128();
    }
}
