"""Assignments that feed one another share a loop, and what only that loop needs is never stored."""

from collections import defaultdict
from typing import cast

from rl_runner.native.lower.statements import (
    C_TYPES,
    Assignment,
    Operand,
    Statement,
    TorchStatement,
    loop,
)
from rl_runner.native.trace.graph import Memory, View

_MOST_IN_A_LOOP = 32

Group = list[Statement | TorchStatement]


def fuse(statements: Group) -> Group:
    """Each assignment sinks to the first later statement that depends on it, and may join that."""
    groups: list[Group] = []  # from the last to the first
    next_use: dict[Memory, int] = defaultdict(lambda: -1)
    next_write: dict[Memory, int] = defaultdict(lambda: -1)
    users: dict[Memory, set[int]] = defaultdict(set)
    for statement in reversed(statements):
        memories, writes = statement.memories(), statement.writes
        later = [*(next_use[m] for m in writes), *(next_write[m] for m in memories)]
        place = max(later, default=-1)
        if place < 0 or not _can_join(statement, groups[place]):
            place = len(groups)
            groups.append([])
        groups[place].insert(0, statement)
        for memory in memories:
            next_use[memory] = max(next_use[memory], place)
            users[memory].add(place)
        next_write.update(dict.fromkeys(writes, place))
    local = {m for m, places in users.items() if m.kind == "temporary" and len(places) == 1}
    return [
        _one_loop(cast(list[Assignment], group), local)
        if isinstance(group[0], Assignment)
        else group[0]
        for group in reversed(groups)
    ]


def _can_join(statement: Statement | TorchStatement, group: Group) -> bool:
    members = [member for member in (statement, *group) if isinstance(member, Assignment)]
    if len(members) != len(group) + 1 or len(members) > _MOST_IN_A_LOOP:
        return False
    if len({member.condition for member in members}) > 1:
        return False
    views = {view for member in members for view in member.operands if isinstance(view, View)}
    written = {memory for member in members for memory in member.writes}
    is_seen_one_way = sum(view.memory in written for view in views) == len(written)
    return is_seen_one_way and len({view.shape for view in views}) == 1


def _one_loop(members: list[Assignment], local: set[Memory]) -> Statement:
    outs = list(dict.fromkeys(cast(View, member.operands[0]) for member in members))
    variables = {out: f"v{n}" for n, out in enumerate(outs) if out.memory in local}
    operands: list[Operand] = [out for out in outs if out not in variables]
    written = len(operands)

    def element(operand: Operand) -> str:
        if isinstance(operand, View) and operand in variables:
            return variables[operand]
        operands.append(operand)
        return f"{{{len(operands) - 1}}}"

    lines = [f"{C_TYPES[out.dtype]} {name};" for out, name in variables.items()]
    lines += ["{{ " + each.body.format(*map(element, each.operands)) + " }}" for each in members]
    joined = loop(outs[0].shape, " ".join(lines), *operands, written=written)
    joined.condition = members[0].condition
    return joined
