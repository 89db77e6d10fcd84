using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Tests;

public class PrefetchedTests
{
    [Fact]
    public void The_first_pass_does_not_run_the_query_again()
    {
        var runs = 0;
        var sequence = new Prefetched<int>(Enumerable.Range(0, 3).Select(_ => ++runs));

        Assert.Equal([1, 2, 3], sequence.ToList());
        Assert.Equal(3, runs);
    }

    [Fact]
    public void A_second_pass_that_makes_other_objects_is_noticed()
    {
        object[] kept = [new()];
        Prefetched<object> same = new(kept.Select(each => each)), fresh = new(kept.Select(_ => new object()));

        Assert.Equal(4, same.Concat(same).Concat(fresh).Concat(fresh).ToList().Count);
        Assert.False(same.Changed);
        Assert.True(fresh.Changed);
    }

    [Fact]
    public void A_sequence_that_torchsharp_keeps_follows_its_source()
    {
        List<int> source = [1];
        var sequence = new Prefetched<int>(source.Select(each => each));
        sequence.EndCall();
        source.Add(2);

        Assert.Equal([1, 2], sequence.ToList());
    }
}
