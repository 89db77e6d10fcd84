from sharpcheck import Code


def test_a_small_uniform_draw_does_not_pass_for_a_normal_one(compare):
    report = compare("manual_seed(0);\ninit.xavier_normal_(empty(30, 30));")

    assert [(each.code, each.line) for each in report.errors] == [(Code.STATE_VALUE, 2)]


def test_streams_at_one_position_are_told_apart_by_the_normal_draw_that_waits(compare):
    report = compare("""
        manual_seed(0); randn(1); rand(4); randn(1);
        manual_seed(0); rand(4); randn(1); randn(1);
    """)

    assert (report.verdict, report.findings) == ("agrees", ())
