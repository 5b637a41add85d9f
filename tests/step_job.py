"""Checks of the tuned kernels on any device. Run with TRITON_INTERPRET=1, it tries the GPU's on the CPU."""

import copy
import tempfile

import torch
from corpus import make_backbone

from vocable.decoding.cache import Cache
from vocable.decoding.step import Step
from vocable.devices import autocast
from vocable.diffusion_head.dit import Past
from vocable.lm.heads.flow import FlowConfig, FlowHead
from vocable.lm.tuning import computes_in
from vocable.noise import Noise, keyed
from vocable.pretrained.backbone import Backbone

TOLERANCES = {"fp32": 1e-4, "bf16": 0.06, "int8": 0.08}  # of the error's size against the result's


def assert_near(found, expected, precision):
    assert (found.float().cpu() - expected).norm() <= TOLERANCES[precision] * expected.norm()


@torch.no_grad()
def check_step(folder, family, device, precision, lengths=(70, 3, 9), kernels=None):
    """Rows of uneven prompts, and then of single steps, in slots out of order."""
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 6, "hidden_size": 48, "head_dim": 24, "initializer_range": 0.1}
    source = make_backbone(folder, family, **sizes)
    backbone, device = Backbone.from_pretrained(str(folder), None), torch.device(device)
    for weight in source.parameters():
        weight += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)  # Norms and biases start as no change.
    backbone.lm.load_state_dict(source.state_dict())
    backbone.step = Step(backbone.to(device).lm, precision)
    backbone.step._kernels = kernels or backbone.step._kernels
    rows, cache, slots = [torch.randn(length + 3, 48) for length in lengths], Cache(device), [2, 0, 5]
    passes = [[row[:-3] for row in rows], *([row[step, None] for row in rows] for step in (-3, -2, -1))]
    found = []
    for inputs in passes:
        counts = [len(each) for each in inputs]
        with autocast(device, computes_in(device, precision)):
            found.append(backbone(torch.cat(inputs).to(device), cache.extend(slots, counts)).split(counts))
    for row, states in zip(rows, zip(*found, strict=True), strict=True):
        expected = source.base_model(inputs_embeds=row[None]).last_hidden_state[0]
        assert_near(torch.cat(states), expected, precision)
        assert_near(torch.cat(states[1:]), expected[-3:], precision)


@torch.no_grad()
def check_dit(device, precision, graphs=None, steps=5, kernels=None):
    """The fused blocks, for rows that have no past, one patch and a prompt."""
    torch.manual_seed(0)
    sizes = {"width": 48, "layers": 2, "heads": 2, "window": 3, "steps": 2}
    plain = FlowHead(FlowConfig("dit", "velocity", **sizes, unconditioned=0.1, guidance=1.0), 16, 24, 3).eval()
    for weight in plain.parameters():
        weight += 0.1 * torch.randn_like(weight)
    fused, device = copy.deepcopy(plain).to(device), torch.device(device)
    fused.freeze(precision, True, True)
    fused.denoiser._kernels = kernels or fused.denoiser._kernels
    fused.graphs, prompts = graphs, [torch.randn(count, 24) for count in (0, 1, 5)]
    ours, theirs = [Past([*each.to(device)]) for each in prompts], [Past([*each]) for each in prompts]
    nothing = torch.zeros(0, 24, device=device)  # as when a recording's words alone are scored
    assert not len(fused.score(nothing[:, :16], nothing, nothing[:, 0].long()))
    for step in range(steps):
        hidden = torch.randn(3, 16)
        expected = plain.sample(hidden, Noise([keyed(step)], [3], hidden.device), 1.0, theirs)
        with autocast(device, computes_in(device, precision)):
            assert_near(
                fused.sample(hidden.to(device), Noise([keyed(step)], [3], device), 1.0, ours), expected, precision
            )
        for row in range(step % 2, 3):
            theirs[row].unread.append(expected[row])
            ours[row].unread.append(expected[row].to(device))


if __name__ == "__main__":
    for family in ("qwen2", "qwen3"):
        with tempfile.TemporaryDirectory() as folder:
            check_step(
                folder,
                family,
                "cpu",
                "fp32",
                (66, 2, 1) if family == "qwen2" else (3, 2, 1),
                "vocable.decoding.step_cuda",
            )
    check_dit("cpu", "fp32", steps=3, kernels="vocable.diffusion_head.dit_cuda")
