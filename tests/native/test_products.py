"""Matrix products against torch. Their numbers are small and whole, so every sum is exact."""

import random
import re
from typing import NamedTuple

import pytest
import torch

from tests.native.side_by_side import Cases
from tests.quick import named

FINISHES = ("plain", "bias", "relu", "bias relu", "mask")
LAYOUTS = ("rows", "columns", "strided", "repeated")


class Product(NamedTuple):
    rows: int
    columns: int
    depth: int
    finish: str = "plain"
    left: str = "rows"
    right: str = "rows"
    extra: str = "rows"
    zeros: float = 0.0
    """The share of the left factor that is 0."""
    stack: tuple[int, ...] = ()
    blank_rows: int = 0

    def __str__(self):
        return "-".join(map(str, self))

    def draw(self):
        """The memory that the left factor, the right one and the bias or mask are views of."""
        shapes = (self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)
        tensors = []
        for (height, width), layout in zip(shapes, self[4:7], strict=True):
            stored = {"columns": (width, height), "strided": (height, 2 * width + 1)}
            shape = (*self.stack, *stored.get(layout, (height, width)))
            tensors.append(torch.randint(-4, 5, shape).float())
        tensors[0] *= torch.rand_like(tensors[0]) >= self.zeros
        tensors[0][..., : self.blank_rows, :] = 0
        return tensors

    def compute(self, *stored):
        left, right, extra = map(laid_out, stored, self[4:7])
        if "bias" in self.finish:
            out = (torch.baddbmm if self.stack else torch.addmm)(extra, left, right)
        else:
            out = (torch.bmm if self.stack else torch.mm)(left, right)
        if self.finish == "mask":
            return torch.ops.aten.threshold_backward(out, extra, 0)
        return out.relu_() if "relu" in self.finish else out


def laid_out(stored, layout):
    if layout == "repeated":
        return stored[..., :1, :].expand_as(stored)
    return {"rows": stored, "columns": stored.mT, "strided": stored[..., 1::2]}[layout]


BRANCHES = [
    # Narrow: a dot product for each result, in one chain or four, or the product turned over.
    Product(9, 1, 37, "bias", extra="repeated"),
    Product(3, 4, 531, "relu", right="columns"),
    Product(5, 3, 64, "mask", right="strided", stack=(2,)),
    Product(35, 2, 48, "bias relu", stack=(2,)),
    Product(16, 1, 32, "mask"),
    Product(21, 3, 10, "mask", left="columns"),
    Product(70, 2, 9, "bias relu", left="columns", extra="repeated"),
    Product(1, 1, 1),
    # Tiles: whole, with rows and columns left over, and wider for few rows.
    *(Product(12, 64, 5, finish) for finish in FINISHES),
    *(Product(13, 71, 7, finish) for finish in FINISHES),
    Product(1, 150, 3, "bias relu"),
    Product(3, 70, 4, "bias", extra="repeated", stack=(3,)),
    Product(19, 4, 3, "relu"),
    Product(7, 32, 6, "mask", extra="columns"),
    Product(7, 32, 6, "bias", extra="strided"),
    # The right factor packed: turned over in fours or singly, or only gathered.
    Product(8, 64, 12, "mask", right="columns"),
    Product(8, 22, 7, right="columns"),
    Product(8, 16, 7, left="repeated", right="strided"),
    Product(14, 64, 70, "bias relu"),
    # The left factor packed, with and without rows left over.
    Product(132, 80, 5, left="columns"),
    Product(131, 70, 8, "bias", left="columns", stack=(2,)),
    # Wide: with zeros enough to skip, too few, and nothing else.
    *(Product(17, 128, 128, finish, zeros=0.7) for finish in FINISHES),
    Product(17, 128, 128, "mask"),
    Product(17, 128, 128, "bias relu", zeros=1.0),
    Product(128, 256, 64, left="columns", zeros=0.6, stack=(2,)),
    Product(128, 256, 64, left="columns", stack=(2,)),
    Product(18, 64, 256, "mask", left="columns", right="columns", zeros=0.9),
    # Nearly all 0, as one-hot rows are, in either order and with a block left over.
    *(Product(67, 32, 99, finish, zeros=0.995) for finish in FINISHES),
    Product(99, 32, 67, left="columns", zeros=0.995, stack=(2,)),
    Product(67, 32, 99, "bias", blank_rows=20),  # it only begins like that
]


def seeded_products(seed, count):
    generator = random.Random(seed)
    sides = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 31, 32, 33, 64, 65, 128, 130, 192]

    def one():
        shape = generator.choices(sides, k=3)
        if generator.random() < 0.2:
            shape = [shape[0] + 15, *generator.choices([64, 128, 192], k=2)]
        layouts = generator.choices(LAYOUTS, [4, 3, 1, 1], k=3)
        zeros, stack = generator.choice([0.0, 0.7]), generator.choice([(), (), (1,), (3,)])
        return Product(*shape, generator.choice(FINISHES), *layouts, zeros, stack)

    return [one() for _ in range(count)]


def compiled(products, compute=Product.compute):
    def draw():
        return {f"{p} {n}": tensor for p in products for n, tensor in enumerate(p.draw())}

    def case(product):
        return lambda t: compute(product, *(getattr(t, f"{product} {n}") for n in range(3)))

    return Cases({product: case(product) for product in products}, draw)


def finishes(cases):
    return re.findall(r"Product<\d+, \d+, \d+, \w+, (\w+)", cases.code.source)


@pytest.fixture(scope="module")
def branches():
    return compiled(BRANCHES)


@pytest.mark.parametrize("product", BRANCHES, ids=str)
def test_each_branch_is_exact(branches, product):
    branches.check(product, rtol=0, atol=0)


def test_the_products_are_native_with_their_activations_folded_in(branches):
    assert branches.code.left_to_torch == []
    assert set(finishes(branches)) == {"PLAIN", "RELU", "MASK"}
    assert not re.search(r"using T = float; .* \? 0 :", branches.code.source)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_seeded_shapes_are_exact(seed):
    products = seeded_products(seed, 50 if seed else 12)
    cases = compiled(products)
    for product in products:
        cases.check(product, rtol=0, atol=0)


@pytest.mark.parametrize("value", named([torch.nan, -torch.inf], quick=[torch.nan]))
def test_zeros_are_not_skipped_against_what_is_not_finite(value):
    products = [
        Product(17, 128, 128, "relu", zeros=1.0),
        Product(17, 128, 128, right="columns", zeros=0.9),
        Product(67, 32, 99, "bias", zeros=0.995),
    ]

    def spoiled(product, left, right, extra):
        right = right.clone()
        right[-1, -1] = value
        return product.compute(left, right, extra)

    cases = compiled(products, spoiled)
    for product in products:
        assert cases.eager[0][product].isnan().any()
        cases.check(product, rtol=0, atol=0)


def masked(gradient, mask, threshold=0):
    return torch.ops.aten.threshold_backward(gradient, mask, threshold)


def read_before_the_relu(t):
    out = t.a @ t.b
    return out + 0, out.relu_()


def relu_of_a_part(t):
    out = t.a @ t.b
    out[1:].relu_()
    return out


def factor_changed_before_the_relu(t):
    left = t.a.clone()
    out = left @ t.b
    left.neg_()
    return out.relu_(), left


def mask_changed_after_the_product(t):
    mask = t.c.clone()
    out = t.a @ t.b
    mask.neg_()
    return masked(out, mask)


def masked_into_a_tensor_in_use(t):
    target = t.c + 1
    out = t.a @ t.b
    before = target * 2
    torch.ops.aten.threshold_backward.grad_input(out, t.c, 0, grad_input=target)
    return before, target


def with_product(function):
    return lambda t: function(t.a @ t.b, t)


FOLDING = {
    "read before the relu": read_before_the_relu,
    "relu of a part": relu_of_a_part,
    "factor changed before the relu": factor_changed_before_the_relu,
    "mask changed after the product": mask_changed_after_the_product,
    "masked into a tensor in use": masked_into_a_tensor_in_use,
    "relu into a new tensor": with_product(lambda out, t: (out.relu(), out)),
    "mask made after the product": with_product(lambda out, t: masked(out, -t.c)),
    "read after the mask": with_product(lambda out, t: masked(out, t.c) + out),
    "returned as well": with_product(lambda out, t: (masked(out, t.c), out)),
    "masked by itself": with_product(lambda out, t: masked(out, out)),
    "used as the mask": with_product(lambda out, t: masked(t.c, out)),
    "turned over": with_product(lambda out, t: masked(out.T, t.c)),
    "another threshold": with_product(lambda out, t: masked(out, t.c, 1)),
    "a mask of more axes": with_product(lambda out, t: masked(out, t.c.expand(2, 8, 8))),
    "a mask of fewer axes": with_product(lambda out, t: masked(out, t.c[0])),
    "bias and mask": lambda t: masked(torch.addmm(t.a, t.a, t.b), t.c),
    "nan in the mask": lambda t: masked(t.a @ t.b, t.holes),
    "nan through the relu": lambda t: (t.holes @ t.b).relu_(),
    "nan among skipped zeros": lambda t: (t.sparse @ t.square).relu_(),
}


@pytest.fixture(scope="module")
def folding():
    def draw():
        a, b, c, holes = torch.randint(-4, 5, (4, 8, 8)).float()
        sparse, square = torch.zeros(16, 128), torch.randint(-4, 5, (128, 128)).float()
        holes[2, 3] = sparse[5, 127] = torch.nan
        return {"a": a, "b": b, "c": c, "holes": holes, "sparse": sparse, "square": square}

    return Cases(FOLDING, draw)


@pytest.mark.parametrize("name", FOLDING)
def test_an_activation_is_folded_in_only_where_that_changes_nothing(folding, name):
    folding.check(name, rtol=0, atol=0)
