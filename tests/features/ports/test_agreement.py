"""The same maths, written another way, is not a finding."""


def pairs_of(report):
    return {"+".join(pair.port): ("+".join(pair.original), pair.by) for pair in report.port.pairs}


def test_renamed_and_reordered_modules_with_other_starting_weights(against):
    report = against("classifier")

    assert (report.verdict, report.port.steps) == ("agrees", 4), str(report)
    assert [each.code for each in report.findings] == ["SC2040", "SC2041"]
    pairs = pairs_of(report)
    assert pairs["firstLayer.weight"] == ("first_layer.weight", "name")
    assert (pairs["middle.bias"], pairs["top.0.bias"]) == (("hidden.bias", "order"), ("last_hidden.bias", "order"))
    assert len(pairs) == 10


def test_extra_passes_do_not_take_the_masks_of_training(against):
    logging = "model.norm.eval(), model(inputs.cuda() + 1), model.norm.train()\n            optimizer.zero_grad()"
    report = against("classifier", None, {"optimizer.zero_grad()": logging})

    assert (report.verdict, report.port.steps) == ("agrees", 4), str(report)


def test_statistics_stay_paired_when_their_model_moves(against):
    report = against("classifier", None, {"model.eval()": "torch.optim.SGD(model.cpu().cuda().eval().parameters())"})

    assert (report.verdict, report.port.steps) == ("agrees", 4), str(report)


def test_a_fused_layer_against_split_ones_and_a_fused_kernel(against):
    layers = "self.value, self.query, self.key = (nn.Linear(WIDTH, WIDTH) for _ in range(3))"
    edits = {
        "self.in_proj = nn.Linear(WIDTH, 3 * WIDTH)": layers,
        "self.in_proj(x).chunk(3, dim=2)": "(self.query(x), self.key(x), self.value(x))",
        "(weights @ v)": "nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)",
    }
    report = against("transformer", None, edits)

    assert (report.verdict, report.port.steps) == ("agrees", 2), str(report)
    split, _ = pairs_of(report)["selfAttention.inProj.bias"]
    assert split == "self_attention.query.bias+self_attention.key.bias+self_attention.value.bias"


def test_bare_matrices_and_an_update_by_hand(against):
    edits = {
        "self.encoder = nn.Linear(5, 8)": "self.w, self.b = (nn.Parameter((torch.rand(size) * 2 - 1) / 5**0.5) "
        "for size in ((5, 8), 8))",
        "self.encoder(x)": "(x @ self.w + self.b)",
        "optimizer = torch.optim.Adam(model.parameters(), 0.01)": "",
        "optimizer.step()": "for p in model.parameters():\n        p.data -= 0.01 * p.grad",
    }
    report = against("autoencoder", {"Adam(": "SGD("}, edits, map=["centre=mean"])

    assert (report.verdict, report.port.steps) == ("agrees", 3), str(report)
    assert [pair.original for pair in report.port.pairs if pair.transposed] == [("w",)]


def test_data_from_generators_that_cannot_be_shared(against):
    port = {"rand(8, 5)": "tensor(Enumerable.Range(0, 40).Select(_ => Random.Shared.NextSingle()).ToArray(), [8, 5])"}
    original = {"torch.rand(8, 5)": "torch.tensor(__import__('numpy').random.rand(8, 5)).float()"}
    original |= {"(self.decoder(code) - x).square().mean()": "nn.functional.mse_loss(self.decoder(code), x)"}
    report = against("autoencoder", port, original, map=["centre=mean"])

    assert (report.verdict, report.port.steps) == ("agrees", 3), str(report)
    assert [each.fault for each in report.warnings if each.code == "SC2042"] == ["data"]


def test_layers_that_cannot_be_told_apart_ask_for_a_map(against):
    report = against("autoencoder")

    assert (report.verdict, report.errors) == ("unchecked", ())
    assert "spread.weight and mean.weight" in report.message
    assert "--map" in report.message


def test_a_map_that_names_nothing_is_refused(against):
    report = against("autoencoder", map=["center=mean"])

    assert report.verdict == "refused"
    assert "the port has no module or parameter center" in report.message
