"""`torch.fft` at lengths that are known only at run time."""

import torch

import tenfuse


def test_one_engine_filters_signals_of_any_length():
    def filtered(x):
        n = x.shape[-1]
        spectrum = torch.fft.rfft(x + torch.fft.fftshift(torch.fft.fftfreq(n, 0.5)), norm="ortho")
        return torch.fft.irfft(spectrum * torch.fft.rfftfreq(n, dtype=x.dtype), n)

    engine = tenfuse.build(filtered, tenfuse.fake((2, tenfuse.Dim("n", typical=99)), torch.float64))
    for n in (1, 2, 9, 22, 64):
        x = torch.randn(2, n, dtype=torch.float64)
        torch.testing.assert_close(torch.as_tensor(engine(x)), filtered(x))
