"""Imperative NumPy programs in a transform, against plain NumPy and central differences."""

import copy
import os
import random
import re

import numpy as np
import pytest

import autograd_core as ag
from tests.helpers.assertions import split_table

SEED_COUNT = int(os.environ.get("FUZZ_SEED_COUNT", 150))

# NumPy copies incorrectly between overlapping vectors with different strides, so `M[I] = V` is omitted.
# M, V and S are placeholders for a 3×3 matrix, a 3-vector and a scalar variable; I for an index.
STATEMENTS = """
M = M; V = V; S = S; M = M.T; M = M * M; M = M.T + 1; M = np.tanh(M) * S; M = M @ M; M = M.copy(); M = np.copy(M.T); M = +M
M = M[::-1]; M = np.flip(M, I % 2); M = M.transpose(); M = M.transpose(1, 0); M = M.swapaxes(0, 1); M = M.astype(float); M = M.astype(float, copy=False)
M = M.reshape(9).reshape(3, 3); M = M.ravel().reshape(3, 3); M = M.flatten().reshape(3, 3); M = M.reshape(-1, order="F").reshape(3, 3)
M = np.outer(V, V); M = np.stack([V, V, V]); M = np.where(M > 0, M, S); M = np.zeros_like(M) + V; M = np.roll(M, I, 0); M = M.clip(-1, 1)
M = M[[2, 0, 1]]; M = M[:, [I, 0, 0]]; M = np.squeeze(M[None]); M = M * [1, 2, 0.1]; M = M - [[0.1], [0.2], [S]]; M = M.real; M = copy.copy(M)
M = M.sum(axis=()); M = M.cumsum(0); M = np.sort(M, 0); M = np.tile(M, 1); M = np.diff(M, 0) * 1; M = np.pad(M, 0); M = M[...]; M = np.concatenate([M])
V = M[I]; V = M[:, I]; V = M.T[I]; V = M[I, ::-1]; V = M.sum(0); V = M.mean(axis=1); V = M.std(0) + 1; V = M.max(0); V = M.min(axis=1); V = M.var(1)
V = M.ravel()[2:5]; V = M.reshape(-1)[::3]; V = M.flatten()[:3]; V = M.diagonal().copy(); V = M.take(I, 0); V = np.take(M, I, axis=1); V = M[np.array(I)]
V = M[[0, 1, 2], [I, I, 0]]; V = V[::-1]; V = V.repeat(2)[:3]; V = M.dot(V); V = np.sin(V) / 2; V = np.split(M.ravel(), 3)[I]; V = np.ravel(V); V = -V
V = M[None][0, :, [I]][0]; V = np.hstack([S, V[1:]]); V = V.astype(np.float32).astype(float) * 0 + V; V = np.arange(3) * S; V = next(iter(M)); V = M.flat[3:6]
S = V[I]; S = M[I, I]; S = M[I][I]; S = V[-1]; S = V.sum(); S = M.mean(); S = V @ V; S = np.cos(S); S = sum(V); S = max(V); S = M.trace(); S = abs(S) ** 1.5
S = V.tolist()[I]; S = M.tolist()[I][I]; S = V[V.argmax()]; S = S * 0.5 if S > 0 else -S; S = np.float64(0.3) * S; S = V.size * S / len(V); S = M.flat[I + 4]
S += S; S *= 0.5; S -= V[I]; S /= 2; V += V; V *= S; V -= 0.25; V /= 2; M += V; M *= 0.5; M -= M.T; M @= M; V[I] += S; M[I] *= V; M[:, I] -= S; M.T[I] += 1
V[I] = S; V[I] = 0; M[I, I] = S; M[I] = +V; M[:, I] = S; V[:] = V[::-1]; V[1:] = V[:-1]; M[M > 0.5] = 0.1; V[[0, 2]] = [S, 1.0]; M[...] = V; V[V < 0] *= 2
V[:1].reshape(()).__iadd__(S); np.squeeze(V[1:2])[...] = S; V[0], V[1] = V[1], V[0]; M[0], M[1] = M[1], M[0]; V.fill(0.5); V.sort(); M.flat[I + 2] = S; np.add(V, V, out=V); np.multiply(M, S, out=M)
M.ravel()[I] = S; M.reshape(9)[I] = S; M.flatten()[I] = S; (M * 2).T[I] = V; history.append(S); history.append(V); history[-1] *= 0.5
for row in M: row += S
for element in V: element *= 2
for index in range(3): S += V[index] * 0.5
"""
# In a complex program every variable stays complex, or NumPy would reject a later write to it.
COMPLEX_STATEMENTS = """
M = M.conj().T; V = np.conj(V); S = S.conjugate(); V = V * 1j; S = S * (0.5 - 0.5j); M = M.imag + 0.5j * M.real; V = np.real(V) * S; S = np.vdot(V, V)
V = np.abs(V + 3) * np.exp(1j * np.angle(V + 3)) / 4; S = np.linalg.norm(M + 1) * 0.2j; V = M.std(0) + 1j; M = M.astype(complex); V = np.vecdot(M, M) / 2
V = np.fft.fft(V) / 3; M = np.fft.ifft2(M); M = np.fft.fft(M, axis=0, norm="forward"); V = np.fft.rfft(V.imag, 4); V = np.fft.irfft(V, 3) * 1j; M = np.fft.fftshift(M)
V = np.convolve(V, V, "same"); V = np.correlate(V, V, "same"); V = np.linalg.solve(M + 9 * np.eye(3), V); M = np.where(M.real > 0, M, 1j); V = np.real_if_close(V + 2j)
V.real[I] = S.imag; M.imag[I] *= 0.5; V.imag = V.real; M.real += 1; V[I] = 1j; V *= 1j; np.conjugate(M, out=M); history.append(V.real); history.append(S.imag)
"""
TEMPLATES, COMPLEX_ONLY_TEMPLATES = map(split_table, (STATEMENTS, COMPLEX_STATEMENTS))
IS_REAL_ONLY = re.compile(r"[<>]|float\b|\.real|clip|std|var|abs|max\(V|argmax")  # it orders values, or gives real ones
COMPLEX_TEMPLATES = [template for template in TEMPLATES if not IS_REAL_ONLY.search(template)]
COMPLEX_TEMPLATES += 3 * COMPLEX_ONLY_TEMPLATES


def generate_program(generator, templates):
    def fill_template(template):
        names = {prefix: [f"{prefix.lower()}{number}" for number in range(2)] for prefix in "MVS"} | {
            "I": ["0", "1", "2"]
        }
        return re.sub(r"\b[MVSI]\b", lambda match: generator.choice(names[match[0]]), template)

    return [fill_template(template) for template in generator.choices(templates, k=generator.randint(2, 10))]


def run_program(lines, matrix, vector, scalar):
    variables = {"np": np, "copy": copy, "m0": matrix, "v0": vector, "s0": scalar, "history": [scalar]}
    exec("\n".join(["m1, v1, s1 = m0 * 0.7, v0 + 0.3, s0 * 1.3", *lines]), variables)
    results = [variables[name] for name in ("m0", "m1", "v0", "v1", "s0", "s1")] + variables["history"]
    weights = np.random.default_rng(0)
    if np.iscomplexobj(matrix):
        results = [np.real(result) + 0.7 * np.imag(result) for result in results]
    return sum(np.sum(np.sin(result) * weights.uniform(0.5, 1.5, np.shape(result))) for result in results)


def check_program(lines, seed, is_batched=False, is_complex=False):
    generator = np.random.default_rng(seed)
    point, direction = generator.uniform(-1, 1, (2, 13)) + (1j * generator.uniform(-1, 1, (2, 13)) if is_complex else 0)

    def split_inputs(flat):
        return np.array(flat[:9].reshape(3, 3), order="CF"[seed % 2]), flat[9:12].copy(), flat[12]

    def function(*inputs):
        return run_program(lines, *inputs)

    value, gradients = ag.value_and_grad(function, argnums=(0, 1, 2))(*split_inputs(point))
    assert value == pytest.approx(function(*split_inputs(point)), rel=1e-9, abs=1e-9)
    directional_derivative = np.vdot(np.hstack([np.ravel(gradient) for gradient in gradients]), direction).real
    left, middle, right = (function(*split_inputs(point + step * direction)) for step in (-1e-6, 0, 1e-6))
    if is_batched:
        batch = [np.stack([x, x]) for x in split_inputs(point)]
        np.testing.assert_allclose(ag.vmap(function)(*batch), [value, value], rtol=1e-9, atol=1e-9)
        for rows, gradient in zip(ag.vmap(ag.grad(function, (0, 1, 2)))(*batch), gradients):
            np.testing.assert_allclose(rows[1], gradient, rtol=1e-9, atol=1e-9)
    if abs(left + right - 2 * middle) < 1e-9:  # skip non-differentiable points
        assert directional_derivative == pytest.approx((right - left) / 2e-6, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("template", TEMPLATES + COMPLEX_ONLY_TEMPLATES)
def test_each_statement_followed_by_writes(template):
    line = re.sub(r"\b[MVS]\b", lambda match: f"{match[0].lower()}0", template).replace("I", "1")
    aliases = "m1, v1, s1 = m0, v0, s0"
    reads_values = re.search(r" if |[(<>] ?[V0]\.?5?[\])]|tolist|if_close", template)  # unsupported under vmap
    for seed in range(2):
        lines = [aliases, line, "m0 *= 0.9", "v0 -= 0.2", "s0 += 0.1"]
        check_program(lines, seed, not seed and not reads_values, template in COMPLEX_ONLY_TEMPLATES)


@pytest.mark.parametrize("is_complex", [False, True])
def test_random_programs(is_complex):
    for seed in range(SEED_COUNT):
        lines = generate_program(random.Random(seed), COMPLEX_TEMPLATES if is_complex else TEMPLATES)
        try:
            check_program(lines, seed, is_complex=is_complex)
        except BaseException as error:
            error.add_note(f"seed {seed}:\n" + "\n".join(lines))
            raise
