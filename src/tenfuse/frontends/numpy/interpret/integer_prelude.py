"""The functions on ints that loop, as plain Python that a capture follows."""

from collections.abc import Callable

REWRITE_AS_USER_CODE = True


def modular_power(base: int, exponent: int, modulus: int, times: Callable[..., int]) -> int:
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = times(result, base, modulus)
        base, exponent = times(base, base, modulus), exponent >> 1
    return result


def binomial(n: int, k: int) -> float:
    result = float(k <= n)
    for taken in range(min(k, n - k)):
        result *= (n - taken) / (taken + 1)
    return result
