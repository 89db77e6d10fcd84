using System.Numerics;
using System.Runtime.CompilerServices;
using SharpCheck.Carrying;
using TorchSharp.Modules;
using Xunit;
using Xunit.Abstractions;
using static TorchSharp.torch;

namespace SharpCheck.Tests;

public class CaptureTests(ITestOutputHelper output)
{
    private static int changed = 1;
    private static Tensor? shared;
    private readonly Linear layer = WithoutLibtorch<Linear>();
    private int width = 1;

    [Theory]
    [InlineData(3, "größe", ScalarType.Float64)]
    public void Plain_values_reach_the_worker(int size, string word, ScalarType dtype)
    {
        (changed, width) = (5, 7);
        var gpu = new Device("cuda:2");
        var settings = new Settings<float>([0.5f, float.NaN], new() { ["rate"] = (1, 2.5m) });
        Func<Tensor, Tensor> scale = x => x * width * changed;

        var report = Oracle.Inspect(() =>
        {
            var x = scale(ones(size, dtype, gpu));
            output.WriteLine("{0} {1} {2} {3}", x.sum().item<double>(), x.device, word, settings.Table["rate"]);
            Console.Write(tensor(settings.Values).isnan().sum().item<long>());
        });

        Assert.Equal((Verdict.Agrees, "105 cuda:2 größe (1, 2.5)\n1"), (report.Verdict, report.Output));
    }

    [Fact]
    public void Output_goes_to_the_tests_helper()
    {
        var lines = new Lines();
        ITestOutputHelper helper = lines;
        Oracle.Compare(() => helper.WriteLine($"{ones(2).numel()}"));
        Assert.Equal(["2"], lines);
    }

    [Fact]
    public void Every_kind_of_plain_value_is_copied()
    {
        object?[] values =
        [
            null, true, 'x', "a\ud800\0", double.NaN, -0.0f, (Half)1.5, ulong.MaxValue, 1.10m, new Complex(1, 2), BigInteger.Pow(7, 99),
            DayOfWeek.Friday, new DateTime(2020, 1, 2), TimeSpan.FromDays(1), Guid.NewGuid(), 1..^2, typeof(List<int>), (1, "a"), Tuple.Create(1, 2L),
            new[,] { { 1, 2, 3 }, { 4, 5, 6 } }, new[,] { { "a", "b", "c" }, { "d", null, "f" } }, new int[][] { [], [1] }, new int?[] { 1, null },
            new[] { ScalarType.Int8 }, new List<string> { "a" }, new HashSet<int> { 2, 1 }, new List<int> { 1 }.AsReadOnly(),
            new SortedDictionary<string, int[]> { ["a"] = [1] }, new { Name = "anonymous" }, CancellationToken.None,
        ];

        var copies = Copy(() => values)();

        Assert.NotSame(values, copies);
        Assert.Equal(values, copies);
        Assert.Equal(values.Select(value => value?.GetType()), copies.Select(value => value?.GetType()));
    }

    [Fact]
    public void Sharing_cycles_and_generic_lambdas_survive()
    {
        static Func<T> Constant<T>(T value) => () => value;
        List<object> loop = [];
        loop.Add(loop);
        var twice = Constant((loop, loop));

        var (first, second) = Copy(() => twice())();

        Assert.NotSame(loop, first);
        Assert.Same(first, second);
        Assert.Same(first, first[0]);
    }

    [Fact]
    public void What_cannot_be_copied_is_named()
    {
        var weights = WithoutLibtorch<Tensor>();
        var batches = new List<(Tensor, int)> { (weights, 1) };
        var holder = new Holder(weights);
        Source source = new TensorSource(weights);
        var random = new Random(1);
        var caseless = new Dictionary<string, int>(StringComparer.OrdinalIgnoreCase);
        shared = weights;

        Assert.Contains("`weights`, which is of type Tensor and lives in this process's libtorch", Refusal(() => weights.sum()));
        Assert.Contains("`layer`, which is of type Linear", Refusal(() => UseTheLayer()));
        Assert.Contains("`batches[0].Item1`", Refusal(() => batches.Clear()));
        Assert.Contains("`holder.Data`", Refusal(() => holder.Data.sum()));
        Assert.Contains("`source.data`", Refusal(() => source.Next()));
        Assert.Contains("`CaptureTests.shared`", Refusal(() => shared.sum()));
        Assert.Contains("`random`, which is of type Random and is not a plain value", Refusal(() => random.Next()));
        Assert.Contains("`caseless`", Refusal(() => caseless.Clear()));
        Assert.Contains("`weights`", Assert.Throws<OracleException>(() => Oracle.Inspect(async () =>
        {
            await Task.Yield();
            Enumerable.Range(0, 2).Select(_ => weights).ToList();
        })).Message);
    }

    [Fact]
    public void What_the_body_does_not_use_is_left_behind()
    {
        var weights = WithoutLibtorch<Tensor>();
        var size = 2;
        Assert.NotNull(() => weights);

        Assert.Equal(3, Copy(() => size + width)());
    }

    [Fact]
    public void A_class_that_needs_libtorch_is_initialized_in_the_worker_alone()
    {
        var fixtures = new Fixtures();
        Oracle.Compare(() => Assert.Equal(Fixtures.Size * fixtures.Scale, Fixtures.Batch.numel()));
        Assert.Null(Environment.GetEnvironmentVariable(nameof(Fixtures)));
    }

    [Fact]
    public void An_async_void_body_is_refused() => Assert.Contains("async void", Refusal(async () => await Task.Yield()));

    private static string Refusal(Action body) => Assert.Throws<OracleException>(() => Oracle.Compare(body)).Message;

    private static Func<T> Copy<T>(Func<T> body) => (Func<T>)BodyReader.Unpack(BodyWriter.Pack(body).Bytes);

    /// <summary>This process has no libtorch to make one with.</summary>
    private static T WithoutLibtorch<T>()
    {
        var hollow = RuntimeHelpers.GetUninitializedObject(typeof(T));
        GC.SuppressFinalize(hollow);
        return (T)hollow;
    }

    private Tensor UseTheLayer() => layer.call(ones(1));

    private sealed record Settings<T>(T[] Values, Dictionary<string, (int, decimal)> Table);

    private sealed record Holder(Tensor Data);

    private sealed class Fixtures
    {
        public static int Size = LeaveAMark();
        public static Tensor Batch = ones(Size);
        public int Scale = 1;

        private static int LeaveAMark()
        {
            Environment.SetEnvironmentVariable(nameof(Fixtures), "initialized");
            return 3;
        }
    }

    private abstract class Source
    {
        public abstract Tensor Next();
    }

    private sealed class TensorSource(Tensor data) : Source
    {
        public override Tensor Next() => data;
    }

    private sealed class Lines : List<string>, ITestOutputHelper
    {
        public void WriteLine(string message) => Add(message);

        public void WriteLine(string format, params object[] args) => Add(string.Format(format, args));
    }
}
