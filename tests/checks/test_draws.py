from sharpcheck import Code


def test_a_small_uniform_draw_does_not_pass_for_a_normal_one(compare):
    report = compare("manual_seed(0);\ninit.xavier_normal_(empty(30, 30));")

    assert [(each.code, each.line) for each in report.errors] == [(Code.STATE_VALUE, 2)]
