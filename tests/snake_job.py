"""Run with TRITON_INTERPRET=1: the GPU's Snake kernel on the CPU, against its plain twin."""

import torch

from vocable.layers import snake, snake_cuda

torch.manual_seed(0)
for shape in [(2, 80, 3), (1, 12, 130)]:
    x, (frequency, gain) = torch.randn(shape), 2 * torch.rand(2, shape[2])
    expected = snake.plain(x, frequency, gain, snake.lowpass().expand(2, 1, -1))
    torch.testing.assert_close(snake_cuda.snake(x, frequency, gain, snake.lowpass()), expected)
