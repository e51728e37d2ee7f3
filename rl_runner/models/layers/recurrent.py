"""An LSTM or a GRU for the actor and another for the critic, computed together."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

Cell = Literal["lstm", "gru"]

GATES, STATES = {"lstm": 4, "gru": 3}, {"lstm": 2, "gru": 1}


class Recurrence(nn.Module):
    """The gates, their order and the first weights are those of nn.LSTM and nn.GRU.

    A carry is [batch, members * state_size]: the actor's state, then if it is there the critic's.
    """

    def __init__(self, cell: Cell, inputs: int, size: int) -> None:
        super().__init__()
        self.size, self.state_size, self.is_lstm = size, STATES[cell] * size, cell == "lstm"

        def weights(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(2, rows, GATES[cell] * size))

        self.input_weight, self.hidden_weight = weights(inputs), weights(size)
        self.input_bias, self.hidden_bias = weights(1), weights(1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self, features: Tensor, carries: Tensor, serials: Tensor | None = None, steps: int = 1
    ) -> tuple[Tensor, Tensor]:
        """The outputs, [members, rows, size], and the carries after the last step.

        The rows are `steps` steps of some sequences, step by step. A row goes on from the one a
        step before if its serial number is the next. Any other, such as an episode's first, starts
        from the carry that was stored with it.
        """
        members = carries.shape[1] // self.state_size
        own = (self.input_bias, self.input_weight, self.hidden_bias, self.hidden_weight)
        input_bias, input_weight, bias, weight = (p if members == 2 else p[:1] for p in own)
        inputs = torch.baddbmm(input_bias, features.expand(members, -1, -1), input_weight)
        stored = carries.unflatten(1, (members, -1)).transpose(0, 1).unflatten(1, (steps, -1))
        if serials is not None and steps > 1:
            goes_on = (serials.view(steps, -1).diff(dim=0) == 1)[..., None]
        state, outputs = stored[:, 0].split(self.size, dim=-1), []
        for step, given in enumerate(inputs.unflatten(1, (steps, -1)).unbind(1)):
            if step:
                pairs = zip(state, stored[:, step].split(self.size, dim=-1), strict=True)
                state = [torch.where(goes_on[step - 1], *pair) for pair in pairs]
            recalled = torch.baddbmm(bias, state[0], weight)
            state = (_lstm if self.is_lstm else _gru)(given, recalled, state[-1])
            outputs.append(state[0])
        carry = torch.cat(state, dim=-1).transpose(0, 1).flatten(1)
        return torch.stack(outputs, dim=1).flatten(1, 2), carry


def _lstm(given: Tensor, recalled: Tensor, cell: Tensor) -> list[Tensor]:
    """Hochreiter and Schmidhuber (1997), with the forget gate."""
    admit, keep, candidate, show = (given + recalled).chunk(4, dim=-1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


def _gru(given: Tensor, recalled: Tensor, hidden: Tensor) -> list[Tensor]:
    """Cho et al. (2014)."""
    (reset, keep, candidate), of_state = given.chunk(3, dim=-1), recalled.chunk(3, dim=-1)
    candidate = (candidate + (reset + of_state[0]).sigmoid() * of_state[2]).tanh()
    return [candidate + (keep + of_state[1]).sigmoid() * (hidden - candidate)]
