"""The arithmetic of single parts, against cases worked out from their definitions."""

from functools import partial

import pytest
import torch

import vocable
from vocable.decoding.samplers import sample_classes
from vocable.diffusion_head.flow import solve, towards
from vocable.lm.heads.base import Targets
from vocable.lm.heads.gaussian import GaussianConfig, GaussianHead
from vocable.lm.layouts import Material, speech, teach
from vocable.lm.sequence import Marker
from vocable.lm.space import SpeechConfig, SpeechSpace
from vocable.noise import Noise, keyed
from vocable.training.config import TrainConfig
from vocable.training.optimizer import Optimizer, learning_rate
from vocable.training.shards import Shard


def noise_for(*counts):
    return Noise([keyed(owner) for owner in range(len(counts))], counts, torch.device("cpu"))


@pytest.mark.parametrize("shape", [(16, 16), (16, 64), (64, 16)])
@pytest.mark.parametrize(
    ("name", "stock", "tolerance"),
    [
        ("muon", partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw"), 0.03),  # torch's runs in bf16
        ("adamw", partial(torch.optim.AdamW, betas=(0.9, 0.95)), 1e-6),
    ],
)
def test_the_optimizers_agree_with_torch(shape, name, stock, tolerance):
    generator = torch.Generator().manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    optimizer = Optimizer({"weight": ours}, {ours}, TrainConfig(optimizer=name, weight_decay=0.1))
    optimizer.place([Shard("weight", ours.shape, ours, 0, 0, ours.numel())], across=None)
    reference = stock([theirs], lr=0.1, weight_decay=0.1)
    for steps in range(3):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad, optimizer.lr, optimizer.steps = ours.grad.clone(), 0.1, steps
        optimizer.step()
        reference.step()
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_noise_is_standard_normal_and_uncorrelated():
    noise = noise_for(30_000, 10_000).normal(2, 8).flatten(1)
    torch.testing.assert_close(noise.T.cov(), torch.eye(16), atol=0.03, rtol=0)
    moments = [noise.mean(), noise.pow(4).mean(), (noise[1:] * noise[:-1]).mean()]
    assert [float(moment) for moment in moments] == pytest.approx([0, 3, 0], abs=0.05)
    assert len(noise.unique(dim=0)) == len(noise)


def test_the_gaussian_loss_matches_a_case_worked_out():
    head = GaussianHead(GaussianConfig(kl_start=5), hidden_width=2, width=1)
    for parameter in head.parameters():
        parameter.data.zero_()
    head.moments.weight.data = torch.eye(2)  # so each row of `hidden` is a mean and a log-variance
    hidden, truth = torch.tensor([[1.0, 0.0], [2.0, 2.0]]), torch.tensor([[0.0], [4.0]])

    early, terms = (head.loss(hidden, Targets(truth, torch.arange(2), noise_for(2), step)) for step in (4, 5))
    error = torch.tensor([1.0, -2.0]) + torch.tensor([1.0, torch.e]) * noise_for(2).normal(1)[:, 0]
    torch.testing.assert_close(terms["regression"], error.abs() + error**2)
    torch.testing.assert_close(terms["kl"], 0.1 * torch.tensor([0.5, (torch.e**2 + 1) / 2]))
    torch.testing.assert_close(terms["flux"], torch.tensor([0.0, -1.0]))
    assert not early["kl"].any()


def test_the_solver_carries_noise_to_a_known_gaussian():
    def best_guess(noisy, time):  # of data from N(3, 0.5^2)
        return 3 + time * 0.25 * (noisy - 3 * time) / (time**2 * 0.25 + (1 - time) ** 2)

    start = torch.tensor([[-1.0], [0.0], [2.0]])
    torch.testing.assert_close(solve(towards(best_guess), start, 400), 3 + 0.5 * start, atol=0.02, rtol=0)


def test_classes_are_drawn_by_their_tempered_probability_among_the_best():
    logits = torch.tensor([0.1, 0.6, 0.3]).log().expand(4000, 3)
    shares = sample_classes(logits, noise_for(4000), temperature=0.5, top_k=2).bincount(minlength=3) / 4000
    torch.testing.assert_close(shares, torch.tensor([0.0, 0.8, 0.2]), atol=0.02, rtol=0)
    assert (sample_classes(logits, noise_for(4000), temperature=0, top_k=2) == 1).all()


def test_the_learning_rate_warms_up_stays_level_and_falls():
    config = TrainConfig(lr=2.0, warmup_steps=10, decay_share=0.5)
    assert [learning_rate(config, step, 100) for step in (5, 10, 50, 76, 100)] == pytest.approx([1, 2, 2, 1, 0.04])


@pytest.mark.parametrize("whitening", [0.0, 1.0])
def test_latents_are_scaled_to_unit_variance_and_come_back(whitening, mimi, store):
    corpus, space = [example.tokens for example in store], SpeechSpace(SpeechConfig(8, whitening=whitening), mimi, None)
    space.fit(corpus)
    steps = torch.cat([space.steps(tokens) for tokens in corpus])
    variances = steps.square().mean(0)
    assert float(variances.mean()) == pytest.approx(1, abs=1e-3)
    assert torch.allclose(variances, torch.ones(8), atol=1e-3) == bool(whitening)
    torch.testing.assert_close(space.steps(space.tokens(steps)), steps, atol=1e-3, rtol=0)


def test_inputs_are_corrupted_by_step_and_by_example(mimi):
    space = SpeechSpace(SpeechConfig(noise=0.5, offset=2.0, dropout=0.25), mimi, None)
    blurred = space.corrupt(torch.zeros(400, 512), noise_for(400))
    kept = blurred[blurred.any(1)]
    assert (len(kept) / 400, float(kept.std(0).mean()), float(kept.mean(0).std())) == pytest.approx(
        (0.75, 0.5, 2), rel=0.1
    )


def test_interleaving_puts_each_words_steps_after_its_text():
    material = Material(end_id=0, words=[[5, 6], [7]], speech=torch.zeros(3, 1), word_steps=[2, 1])
    sequence = teach("interleaved", material)
    assert sequence.text == [-1, 5, 6, 7, -1, -1, 7, 0, -1]
    assert [sequence.markers[place] for place in (3, 7)] == [Marker.NEXT] * 2
    assert sequence.speech_at == [4, 5, 8]
    assert sequence.speech_targets == {3: 0, 4: 1, 7: 2}
    assert sequence.stop_targets == {4: False, 5: True, 8: True}


def test_speech_stops_at_the_median_of_its_predicted_length(run, monkeypatch):
    model = vocable.load(run, "cpu")
    monkeypatch.setattr(model.lm, "stop_logits", lambda hidden: torch.full((len(hidden),), 0.2).logit())
    (output,) = model.generate([speech(Material(end_id=0))])
    assert len(output.steps) == 4  # 0.8^3 > 0.5 > 0.8^4
