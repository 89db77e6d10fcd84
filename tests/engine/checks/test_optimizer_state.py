def test_a_mean_of_grads_that_cancels_keeps_their_rounding(compare):
    report = compare("""
        var weight = Parameter(ones(1));
        var optimizer = optim.Adam([weight], 0.01);
        var mean = 0.0;
        for (var step = 0; step < 20; step++) {
            var grad = step % 2 == 0 ? 1.3 + step : -8.9999 * mean;
            mean = 0.9 * mean + 0.1 * grad;
            weight.grad = null;
            (weight * grad).sum().backward();
            optimizer.step();
        }
    """)

    assert (report.verdict, report.findings) == ("agrees", ()), str(report)
