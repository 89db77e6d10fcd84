using System.Text.Json.Nodes;

namespace SharpCheck.Host.Separate;

/// <summary>Copies of tensors, in a file in which the checker may change them.</summary>
internal sealed unsafe class LentTensors(Libtorch libtorch, string path) : IDisposable
{
    private const int Piece = 1 << 30;
    private readonly List<nint> made = [];
    private readonly List<(nint Target, nint Dense, long Length)> lent = [];

    /// <summary>Writes the file, and says what is in it.</summary>
    public JsonArray Lend(IEnumerable<nint> tensors)
    {
        using var file = File.Create(path);
        JsonArray described = [];
        foreach (var tensor in tensors)
        {
            var target = Made("detach", libtorch.IsSparse(tensor) ? throw new InvalidOperationException("A sparse tensor cannot be sent to other ranks. Make it dense.") : tensor);
            var dense = Made("contiguous", Made("cpu", libtorch.IsConj(target) || libtorch.IsNeg(target) ? Made("clone", target) : target));
            long[] shape = [.. Enumerable.Range(0, libtorch.RankOf(dense)).Select(at => libtorch.SizeOf(dense, at))];
            lent.Add((target, dense, shape.Aggregate(libtorch.ElementSizeOf(dense), (product, size) => product * size)));
            for (long at = 0; at < lent[^1].Length; at += Piece)
            {
                file.Write(PieceOf(lent[^1], at));
            }
            described.Add(new JsonArray((long)tensor, libtorch.TypeOf(dense), new JsonArray([.. shape.Select(size => (JsonNode)size)]), libtorch.RequiresGrad(tensor)));
        }
        return described;
    }

    /// <summary>The file now holds those that have changed, which are named by their places.</summary>
    public void TakeBack(IEnumerable<int> changed)
    {
        using var file = File.OpenRead(path);
        foreach (var each in changed.Select(at => lent[at]))
        {
            for (long at = 0; at < each.Length; at += Piece)
            {
                file.ReadExactly(PieceOf(each, at));
            }
            if (libtorch.DataOf(each.Dense) != libtorch.DataOf(each.Target))
            {
                libtorch.Copy(each.Target, each.Dense);
            }
        }
    }

    /// <summary>The result of a function of one tensor, which lasts as long as this does.</summary>
    public nint Made(string function, nint tensor) =>
        Keep(libtorch.Apply(function, tensor)) is not 0 and var result ? result : throw new InvalidOperationException("This tensor cannot be sent to other ranks.");

    public nint Keep(nint tensor)
    {
        made.AddRange(tensor == 0 ? [] : [tensor]);
        return tensor;
    }

    public void Dispose() => made.ForEach(libtorch.Dispose);

    private Span<byte> PieceOf((nint Target, nint Dense, long Length) tensor, long at) =>
        new(libtorch.DataOf(tensor.Dense) + at, (int)Math.Min(Piece, tensor.Length - at));
}
