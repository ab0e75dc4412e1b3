"""Programs whose eager meaning is easy to lose. Each gives a function and a maker of arguments."""

import torch
import torch.nn.functional as F


def case_aliased_arguments():
    """A write to one argument is seen through the same tensor passed again and through an
    overlapping view.
    """

    def f(a, again, window):
        early = window * 2.0
        a.sub_(1.5)
        middle = again + window
        window.clamp_(min=-1.0)
        return early, middle, a * again

    def make_args():
        g = torch.Generator().manual_seed(0)
        base = torch.randn(30, generator=g)
        a = base[:21]
        return (a, a, base[9:])

    return f, make_args


def case_mutation_through_ops_that_may_alias():
    """contiguous, to, reshape and eval dropout alias their input exactly when eager does."""

    def f(packed, turned):
        for t in (packed, turned):
            t.contiguous().add_(1.0)
            t.reshape(-1)[2] = -7.0
            t.to(torch.float32).mul_(2.0)
            t.to(torch.float64).zero_()
            F.dropout(t, p=0.3, training=False)[0].neg_()
        return packed + turned

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (torch.randn(4, 5, generator=g), torch.randn(5, 4, generator=g).t())

    return f, make_args


def case_copy_back_of_transposed_temporary():
    """A temporary built from a transposed or shifted view is complete before it is copied over
    its source.
    """

    def f(x):
        x.copy_(x.permute(0, 2, 1) + 1.0)
        x[:, 2:] = x[:, :-2].clone()
        x.diagonal(dim1=1, dim2=2).mul_(3.0)
        return x[1]

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (torch.randn(3, 19, 19, generator=g),)

    return f, make_args


def case_module_changes_between_calls():
    """Edited weights, replaced parameters and flags are honoured (make_args changes them so the
    answer stays fixed).
    """
    inner = torch.nn.Linear(6, 5, bias=False).requires_grad_(False)
    outer = torch.nn.Linear(5, 3, bias=False).requires_grad_(False)
    outer.negate = False
    calls = 0

    def f(x):
        y = outer(torch.relu(inner(x)))
        return -y if outer.negate else y

    def make_args():
        nonlocal calls
        calls += 1
        g = torch.Generator().manual_seed(0)
        size = 2.0 ** (calls % 11)
        outer.negate = calls % 3 == 0
        sign = -1.0 if outer.negate else 1.0
        inner.weight.copy_(torch.randn(5, 6, generator=g) * size)
        outer.weight = torch.nn.Parameter(
            torch.randn(3, 5, generator=g) * (sign / size), requires_grad=False
        )
        return (torch.randn(4, 6, generator=g),)

    return f, make_args


def case_nan_and_inf_survive_simplification():
    """x*0, x-x, x/x, x==x, relu, clamp and max keep IEEE behaviour for NaN and infinities."""

    def f(x):
        top, place = x.max(dim=1)
        return (
            x * 0,
            x - x,
            x / x,
            x == x,
            torch.relu(x),
            x.clamp(-1.0, 1.0),
            top,
            place,
            torch.where(torch.isfinite(x), x, 0.0),
            F.max_pool1d(x, 3),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        x = torch.randn(4, 21, generator=g)
        x[0, 0] = x[1, 20] = float("nan")
        x[2, 8], x[3, 17], x[3, 2] = float("inf"), float("-inf"), 0.0
        return (x,)

    return f, make_args


def case_integer_widths():
    """uint8 intermediates wrap before widening, and int64 arithmetic is never narrowed or done in
    float.
    """

    def f(pixels, stride):
        offsets = torch.arange(pixels.shape[0]) * stride + pixels
        return (
            (3 - pixels).abs().to(torch.int32),
            (pixels * 5) >> 2,
            (-pixels).sum(),
            offsets,
            offsets % 1000,
            torch.div(offsets, 3, rounding_mode="floor"),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (
            torch.randint(0, 256, (71,), generator=g, dtype=torch.uint8),
            torch.tensor([2**54 + 1]),
        )

    return f, make_args


def case_division_modes_and_promotion():
    """Division modes keep their sign rules, and scalars and 0-d tensors promote by torch's rules,
    not NumPy's.
    """

    def f(n, d, x, wide):
        return (
            n // d,
            n % d,
            torch.fmod(n, d),
            torch.div(n, d, rounding_mode="trunc"),
            n / d,
            n * 0.5,
            n.clamp(min=0.5),
            x * wide,
            n * wide,
            x * wide[None],
            x + n.long(),
            n.sum(),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        n = torch.arange(-9, 9, dtype=torch.int32)
        d = torch.tensor([4, -4, 5], dtype=torch.int32).repeat(6)
        return (n, d, torch.randn(18, generator=g), torch.tensor(0.3, dtype=torch.float64))

    return f, make_args


def case_narrowing_casts_really_round():
    """Casts to half, bfloat16 or int and half-precision results round and overflow even when
    fused.
    """

    def f(x):
        h = x.to(torch.float16)
        return (
            x - h.float(),
            x - x.to(torch.bfloat16).float(),
            x - x.to(torch.int32).float(),
            torch.isinf(h * h),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (400.0 * torch.randn(45, generator=g),)

    return f, make_args


def case_normalisation_with_large_mean():
    """layer_norm, group_norm and var stay accurate when the mean dwarfs the spread or the spread
    is zero.
    """

    def f(x, flat):
        return F.layer_norm(x, (33,)), F.group_norm(x, 2), x.var(dim=-1), F.layer_norm(flat, (64,))

    def make_args():
        g = torch.Generator().manual_seed(0)
        x = 1e7 + torch.randn(2, 4, 33, generator=g, dtype=torch.float64)
        return (x, torch.full((2, 64), 4097.0))

    return f, make_args


def case_explicit_padding_is_not_pool_padding():
    """Explicit zero, reflect or negative padding must not be folded into a pool's or
    convolution's own padding.
    """

    def f(x, w):
        return (
            F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2),
            F.max_pool2d(x, 3, 2, padding=1),
            F.conv2d(F.pad(x, (2, -1, -1, 0)), w),
            F.conv2d(F.pad(x, (1, 1, 1, 1), mode="reflect"), w),
            F.conv2d(x + 2.0, w, padding=1),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (-0.5 - torch.rand(1, 2, 7, 6, generator=g), torch.randn(3, 2, 3, 3, generator=g))

    return f, make_args


def case_transposed_conv_groups_dilation_output_padding():
    """conv_transpose2d combines per-axis stride, padding, dilation, output_padding and groups
    correctly.
    """

    def f(x, w, b):
        return (
            F.conv_transpose2d(
                x,
                w,
                b,
                stride=(3, 2),
                padding=(2, 1),
                output_padding=(2, 1),
                groups=2,
                dilation=(2, 1),
            ),
            F.conv_transpose2d(
                x, w, b, stride=1, padding=2, output_padding=(1, 2), groups=2, dilation=3
            ),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (
            torch.randn(2, 4, 5, 6, generator=g),
            torch.randn(4, 3, 3, 2, generator=g),
            torch.randn(6, generator=g),
        )

    return f, make_args


def case_batch_norm_updates_running_statistics():
    """Training batch norm normalises with the biased variance and writes the unbiased one to its
    buffers.
    """

    def f(x, mean, var):
        trained = F.batch_norm(x, mean, var, training=True, momentum=0.4)
        return trained, F.batch_norm(x, mean, var, training=False)

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (2.0 + 3.0 * torch.randn(3, 5, generator=g), torch.zeros(5), torch.ones(5))

    return f, make_args


def case_fully_masked_attention_rows():
    """A fully masked row gives zeros from SDPA but NaN from hand-written softmax, and causal
    masks align top-left.
    """

    def f(q, k, v, allowed):
        scores = (q @ k.transpose(-2, -1)) * 8**-0.5
        by_hand = torch.softmax(scores.masked_fill(~allowed, float("-inf")), dim=-1) @ v
        return (
            F.scaled_dot_product_attention(q, k, v, attn_mask=allowed),
            by_hand,
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
        )

    def make_args():
        g = torch.Generator().manual_seed(0)
        allowed = torch.rand(5, 7, generator=g) > 0.4
        allowed[:, 6] = True
        allowed[2] = False
        return (
            torch.randn(1, 2, 5, 8, generator=g),
            torch.randn(1, 2, 7, 8, generator=g),
            torch.randn(1, 2, 7, 8, generator=g),
            allowed,
        )

    return f, make_args


def case_accumulating_scatter_with_duplicates():
    """Accumulating scatters count every repeated index, and include_self=False leaves unhit slots
    alone.
    """

    def f(table, idx, src):
        means = table.scatter_reduce(0, idx, src, "mean", include_self=False)
        peaks = table.scatter_reduce(0, idx, -src.abs(), "amax", include_self=False)
        added = table.index_add(0, idx, src, alpha=2)
        table.index_put_((idx - 8,), src, accumulate=True)
        return means, peaks, added

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (
            torch.arange(1.0, 9.0),
            torch.randint(1, 6, (2051,), generator=g),
            torch.randint(-40, 41, (2051,), generator=g) / 4.0,
        )

    return f, make_args


def case_data_dependent_shapes_and_branch():
    """Selections of run-time size, including empty ones, feed negative indices, slices and a
    Python branch.
    """

    def f(x):
        good = x[x[:, 0] > 0.0]
        none = torch.masked_select(x, x > 50.0)
        count = int((x[:, 1] > 0.0).sum())
        if good.shape[0] > 2 and x.abs().max().item() > 1.0:
            good = good[[-1, 0]] * 2.0
        return good, none, none.sum(), x[:count].mean(dim=0), x[:1][[-1]], torch.nonzero(x < -1.0)

    def make_args():
        g = torch.Generator().manual_seed(0)
        return (torch.randn(13, 4, generator=g),)

    return f, make_args
